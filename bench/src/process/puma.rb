# Puma's configuration, and a Rack app that has the simulated Rails work out each answer.

require "socket"

count = Integer(ENV.fetch("THREADS"))
threads count, count
queue_requests false # as in GitLab
environment "production"
bind "tcp://#{ENV.fetch("ADDR")}"

passed_on = { "HTTP_JOB_TOKEN" => "job-token", "HTTP_CONTENT_RANGE" => "content-range" }
now = -> { Process.clock_gettime(Process::CLOCK_MONOTONIC) }

app do |env|
  started = now.call
  body = env["rack.input"].read
  request = ["#{env["REQUEST_METHOD"]} #{env["REQUEST_URI"]} HTTP/1.1", "content-length: #{body.bytesize}"]
  request += passed_on.filter_map { |key, name| "#{name}: #{env[key]}" if env[key] }

  response = UNIXSocket.open(ENV.fetch("RAILS_SOCKET")) do |rails|
    rails.write(request.join("\r\n"), "\r\n\r\n", body)
    rails.read
  end

  head, body = response.split("\r\n\r\n", 2)
  status, *fields = head.split("\r\n")
  headers = fields.to_h { |field| field.split(": ", 2) }.except("connection")
  headers["x-runtime"] = format("%.6f", now.call - started)
  [status.split[1].to_i, headers, [body]]
end
