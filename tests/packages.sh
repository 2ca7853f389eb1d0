# Sourced by tests/run and deploy/check.

# need NAME:PACKAGE...: installs the Debian package of each program, or absolute path, that is missing.
need() {
  local wanted name missing=() as_root=()
  for wanted; do
    name=${wanted%%:*}
    command -v "$name" >/dev/null || [[ $name == /* && -e $name ]] || missing+=("${wanted##*:}")
  done
  ((${#missing[@]})) || return 0

  if ! command -v apt-get >/dev/null; then
    echo "$0: install your system's equivalent of these Debian packages: ${missing[*]}" >&2
    return 1
  fi
  echo "$0: installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}
