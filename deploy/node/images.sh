# Images are put together as archives, since the node has no builder and no registry.

# import_image NAME ROOT CONFIG: CONFIG is the JSON of the image's entrypoint, user and so on.
import_image() {
  local archive digest
  archive=$(mktemp -d)
  tar --create --file "$archive/layer.tar" --directory "$2" .
  digest=sha256:$(sha256sum <"$archive/layer.tar" | cut -d ' ' -f 1)
  jq --arg layer "$digest" --arg architecture "$(kubectl get node node --output 'jsonpath={.status.nodeInfo.architecture}')" \
    '{os: "linux", $architecture, config: ., rootfs: {type: "layers", diff_ids: [$layer]}}' <<<"$3" >"$archive/config.json"
  jq --null-input --arg tag "$1:node" '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >"$archive/manifest.json"
  tar --create --directory "$archive" manifest.json config.json layer.tar | quietly ctr --namespace k8s.io images import -
  rm -r "$archive"
}

# add_program ROOT NAME: as /NAME, with the libraries that it links.
add_program() {
  local program
  program=$(type -P "$2")
  install -D "$program" "$1/$2"
  ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$1"
}

# instruction PREFIX: the rest of the Dockerfile's instruction that starts so.
instruction() {
  sed -z 's/\\\n//g' deploy/Dockerfile | sed -n "s/^$1 //p"
}

import_images() {
  local root=/tmp/image assembly config

  add_program /tmp/pause sleep
  import_image pause /tmp/pause '{"Entrypoint": ["/sleep", "infinity"], "User": "65535:65535"}'

  add_program /tmp/relay haproxy
  printf '%s\n' 'listen puma' 'bind :8080' 'timeout connect 3s' 'timeout client 10m' 'timeout server 10m' \
    "server rails $node_ip:8080" >/tmp/relay/relay.cfg
  chmod -R a+rX /tmp/relay
  import_image relay /tmp/relay '{"Entrypoint": ["/haproxy", "-db", "-n", "2000", "-f", "/relay.cfg"], "User": "65535:65535"}'

  # The Dockerfile's own step and settings, so that the two images cannot drift apart.
  assembly=$(instruction 'RUN install')
  mkdir -p /tmp/src/target
  ln -s /run/bin /tmp/src/target/release
  quietly env --chdir /tmp/src sh -c "install ${assembly// \/image/ $root}"
  config=$(jq --null-input --arg env "$(instruction ENV)" --arg User "$(instruction USER)" \
    --argjson Entrypoint "$(instruction ENTRYPOINT)" --argjson Cmd "$(instruction CMD)" \
    '{Env: [$env], $User, $Entrypoint, $Cmd}')
  import_image paddock "$root" "$config"

  # The control. A shell that is PID 1 has no handler for SIGTERM, so Paddock never hears of it.
  add_program "$root" sh
  import_image paddock-in-shell "$root" "$(jq '.Entrypoint = ["/sh", "-c", "paddock \"$@\"; exit", "sh"]' <<<"$config")"
}
