# One node with its control plane, CoreDNS, and Traefik as the ingress controller. There is no
# kube-proxy: Traefik sends straight to pods, and pods use only headless Services.

api_url=https://$node_ip:6443
authority=/run/certificates/apiserver.crt
export KUBECONFIG=/run/kubeconfig

start_cluster() {
  token=$(openssl rand -hex 16)
  start_containerd
  start_control_plane
  start_kubelet
  start_dns
  start_traefik
  quietly kubectl create namespace gitlab
  quietly kubectl label namespace gitlab pod-security.kubernetes.io/enforce=restricted
  await "the node to be ready" kubectl wait --for condition=Ready --timeout 1s node/node
  await "a service account" kubectl get serviceaccount default
}

start_control_plane() {
  echo "$token,admin,admin,system:masters" >/run/tokens.csv
  quietly openssl genrsa -out /run/accounts.key 2048
  (umask 077 && cat >"$KUBECONFIG") <<END
clusters: [{name: node, cluster: {server: "$api_url", certificate-authority: $authority}}]
users: [{name: node, user: {token: "$token"}}]
contexts: [{name: node, context: {cluster: node, user: node, namespace: gitlab}}]
current-context: node
END

  start etcd etcd --data-dir /var/lib/etcd
  start kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$node_ip" --bind-address "$node_ip" --cert-dir "${authority%/*}" \
    --token-auth-file /run/tokens.csv --anonymous-auth=false \
    --kubelet-preferred-address-types InternalIP --service-cluster-ip-range 10.96.0.0/16 \
    --service-account-issuer node --service-account-key-file /run/accounts.key \
    --service-account-signing-key-file /run/accounts.key
  await "the API server" kubectl get --request-timeout 5s --raw /readyz

  local alone=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  start kube-controller-manager kube-controller-manager "${alone[@]}" \
    --root-ca-file "$authority" --flex-volume-plugin-dir /var/lib/flex
  start kube-scheduler kube-scheduler "${alone[@]}"
}

start_containerd() {
  mkdir /run/cni
  cat >/run/cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "pods", "ipam": {"type": "host-local", "subnet": "$pod_network"}}
]}
END
  cat >/run/containerd.toml <<'END'
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:node"
# Lowering a score takes a capability that a container may lack, and profiles are machine-wide.
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/run/node-tools/lib/cni", conf_dir = "/run/cni" }
END
  start containerd containerd --config /run/containerd.toml
  await containerd ctr version
}

start_kubelet() {
  cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [$node_ip]
clusterDomain: cluster.local
# Only this network namespace can reach it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# The machine is not the kubelet's to manage.
protectKernelDefaults: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/flex
END
  start kubelet kubelet --config /run/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$node_ip"
}

start_dns() {
  cat >/run/Corefile <<END
. {
  bind $node_ip
  errors
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG node
  }
}
END
  start coredns coredns -conf /run/Corefile
}

# Neither provider retries, so every failure shows. The second reads ingress-nginx's canary
# annotations, but in Traefik 3.7.1 it sends to a terminating pod until that is also unready.
start_traefik() {
  local api="endpoint: '$api_url', token: '$token', certAuthFilePath: $authority"
  cat >/run/traefik.yaml <<END
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints: {web: {address: "127.0.0.1:80"}}
providers:
  kubernetesIngress: {$api, ingressClass: traefik}
  kubernetesIngressNGINX: {$api, proxyNextUpstream: "off"}
END
  start traefik env -u KUBECONFIG traefik --configFile /run/traefik.yaml
}
