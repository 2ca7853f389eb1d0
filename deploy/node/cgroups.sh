# The node gets one cgroup in each hierarchy, and sees it as the root. So every process and cgroup
# that it makes is below these, which is how they are all found again.

has_only_cgroup2() {
  [[ $(stat --file-system --format %T /sys/fs/cgroup) == cgroup2fs ]]
}

# Prints the mount point, type and options of each hierarchy.
hierarchies() {
  findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS | grep '^/sys/fs/cgroup'
}

# node_cgroups NAME: they go below the caller's own, whose limits then still hold. Version 2 does
# not allow that, since a cgroup with processes cannot hand controllers down.
node_cgroups() {
  local mount_point own procs
  if has_only_cgroup2; then
    echo "/sys/fs/cgroup/$1"
    return
  fi
  hierarchies | while read -r mount_point _; do
    cut -d : -f 3- /proc/$$/cgroup | sort -u | while read -r own; do
      procs=$mount_point${own%/}/cgroup.procs
      if grep -qsx $$ "$procs"; then
        echo "${procs%/*}/$1"
      fi
    done
  done
}

make_cgroups() {
  local cgroup file has_memory=false
  for cgroup; do
    mkdir "$cgroup" || return
    if [[ -e $cgroup/memory.max || -e $cgroup/memory.limit_in_bytes ]]; then
      has_memory=true
    fi
    # A cgroup gets the CPU of one process, and this one holds about twenty. On a busy machine,
    # the ingress would then hear of a leaving pod only after its drain delay.
    [[ ! -e $cgroup/cpu.shares ]] || echo $((20 * 1024)) >"$cgroup/cpu.shares"
    [[ ! -e $cgroup/cpu.weight ]] || echo $((20 * 100)) >"$cgroup/cpu.weight"
    # A version 1 cpuset starts with no CPU, and so takes no process.
    if [[ -e $cgroup/cpuset.cpu_exclusive ]]; then
      for file in cpuset.cpus cpuset.mems; do
        cat "$cgroup/../$file" >"$cgroup/$file" || return
      done
    fi
  done
  $has_memory
}

# To the kernel, process 0 is the one that writes.
join_cgroups() {
  local cgroup
  for cgroup; do
    echo 0 >"$cgroup/cgroup.procs"
  done
}

# Kills all that runs in the cgroups. The node's mounts and network go with its last process.
remove_cgroups() {
  local cgroup deadline=$((SECONDS + 30))
  for cgroup; do
    while [[ -d $cgroup ]]; do
      find "$cgroup" -name cgroup.procs -exec cat {} + | xargs --no-run-if-empty kill -KILL
      find "$cgroup" -depth -type d -exec rmdir {} + || sleep 0.1
      ((SECONDS < deadline)) || break
    done 2>/dev/null
    [[ ! -d $cgroup ]] || echo "deploy/rollout: could not remove $cgroup" >&2
  done
}
