# Turns fresh namespaces into a machine on which a kubelet can run and change nothing outside.

node_ip=10.88.0.1
pod_network=10.88.0.0/16

isolate() {
  isolate_files
  isolate_cgroups
  shadow_kernel_settings

  echo node >/proc/sys/kernel/hostname
  ip link set lo up
  ip link add pods type bridge
  # Without an address of its own, a bridge takes a pod's, and changes it as pods come and go.
  ip link set pods address 02:00:00:00:00:01 up
  ip address add "$node_ip/${pod_network#*/}" dev pods
  ulimit -n "$(ulimit -Hn)"
}

# The root becomes read-only. State goes to memory, and only /run/out reaches the disk.
isolate_files() {
  local name path
  local -A kept=([deploy]=$PWD/deploy [bin]=$bin [out]=$out [tools]=$tools [node-tools]=$node_tools)
  mount -t tmpfs -o mode=755 tmpfs /run
  for name in "${!kept[@]}"; do
    mkdir "/run/$name"
    mount --no-mtab --bind "${kept[$name]}" "/run/$name"
  done
  for path in /tmp /var/lib /var/log; do
    mount -t tmpfs tmpfs "$path"
  done
  # runc finds its library by an absolute path, which those may have hidden.
  mount --mkdir --bind /run/node-tools "$node_tools"
  echo "127.0.0.1 localhost" >/run/hosts
  mount --bind /run/hosts /etc/hosts
  mount -o remount,bind,ro /

  cd /run
  export HOME=/run PATH=/run/bin:/run/tools/bin:/run/node-tools/bin:$PATH
}

# Mounted again from inside the cgroup namespace, each hierarchy begins at the node's own cgroup.
isolate_cgroups() {
  local mounts mount_point type options controller
  mounts=$(hierarchies)
  umount --recursive /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  [[ $mounts == "/sys/fs/cgroup cgroup2 "* ]] || mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r mount_point type options; do
    mkdir -p "$mount_point"
    [[ $type == cgroup ]] || options=rw
    mount -t "$type" -o "$(sed 's/,release_agent=[^,]*//' <<<"$options")" "$type" "$mount_point"
    if [[ $mount_point == *,* ]]; then
      for controller in $(basename "$mount_point" | tr , ' '); do
        ln -s "$mount_point" "/sys/fs/cgroup/$controller"
      done
    fi
  done <<<"$mounts"

  if has_only_cgroup2; then
    # Only a cgroup with no process of its own can hand controllers down to the pods.
    mkdir /sys/fs/cgroup/node
    join_cgroups /sys/fs/cgroup/node
    for controller in $(</sys/fs/cgroup/cgroup.controllers); do
      echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
    done
  fi
}

# The kubelet insists on these values, and no namespace covers them. It gets plain files instead.
shadow_kernel_settings() {
  local setting file
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}
