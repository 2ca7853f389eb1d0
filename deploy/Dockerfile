# From the repository's root: docker build -f deploy/Dockerfile -t paddock:0.2.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin paddock

# The binary, the libraries that it links, and the roots that it trusts: no shell.
RUN install -Ds target/release/paddock /image/usr/local/bin/paddock \
 && cp --parents --dereference -t /image \
      $(ldd target/release/paddock | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8282 9292

# In exec form Paddock is PID 1, so SIGTERM reaches it and starts the drain.
ENTRYPOINT ["/usr/local/bin/paddock"]
CMD ["serve", "--listen", "0.0.0.0:8282", "--admin-listen", "0.0.0.0:9292"]
