# Sourced by tests/run, deploy/check and deploy/rollout, from the repository's root.

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/deploy-tools

# fetch DIRECTORY PACKAGE...: installs from conda-forge, unless DIRECTORY holds just these already.
fetch() {
  local directory=$1 packages=("${@:2}")
  [[ $(cat "$directory/packages" 2>/dev/null) != "${packages[*]}" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "$0: install micromamba, which fetches ${packages[*]}" >&2
    return 1
  fi
  echo "$0: installing ${packages[*]}"
  rm -rf "$directory"
  # These are self-contained Go programs, and their dependencies would bring many more.
  micromamba create --quiet --yes --no-deps --prefix "$directory" \
    --override-channels --channel conda-forge "${packages[@]}"
  echo "${packages[*]}" >"$directory/packages"
}

fetch_control_plane() {
  fetch "$tools" kubernetes-helm=4 kubernetes-server=1.34 kubernetes-client=1.34 etcd=3 go-yq=4
}

# Argo CD and many pipelines render with Helm 3, which merges values in its own way.
fetch_helm_3() {
  fetch "$target/helm-3" kubernetes-helm=3
}

fetch_traefik() {
  fetch "$target/traefik" traefik=3.7
}
