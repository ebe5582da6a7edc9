#!/usr/bin/env bash
# Usage: init.sh DIR RUNTIME
# The first process of the private node. hack/node.sh starts it in PID, mount and network namespaces of its own.
set -euo pipefail
[[ $$ == 1 ]] || { echo 'This changes mounts, so only hack/node.sh may start it.' >&2; exit 1; }

dir=$1 runtime=$2 config=$(dirname "$0")
# These ranges are reserved for documentation. The files beside this one name them too.
address=192.0.2.1 services=203.0.113
export PATH=$dir/bin:$PATH KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/kubectl-cache
cd "$dir"

# Keeps the kubelet and containerd from changing the host. With cgroups read-only, no resource limit is enforced.
isolate() {
	mount --make-rprivate /
	for folder in /run /var/log /var/lib; do mount -t tmpfs none $folder; done
	mount --make-rshared /
	# A link into /run, as systemd makes, now leads nowhere and needs no hiding.
	[[ ! -e /etc/resolv.conf ]] || mount --bind /dev/null /etc/resolv.conf
	# crun refuses a mix of cgroup v1 and v2.
	! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified
	for folder in /sys/fs/cgroup /sys/fs/cgroup/*/; do ! mountpoint -q "$folder" || mount -o remount,bind,ro "$folder"; done
	for part in vm kernel fs; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
	# The kubelet insists on these values, so it is shown plain files that have them.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
		file=$(mktemp -p /run)
		echo "${setting#*=}" >"$file"
		mount --bind "$file" "/proc/sys/${setting%=*}"
	done
	hostname node1
	ip link set lo up
	ip address add $address/32 dev lo
	# With no kube-proxy, the API server itself takes the address of the Service "kubernetes". No other Service works.
	ip address add $services.1/32 dev lo
}

configure() {
	mkdir /run/node
	cp "$config/pods.conflist" /run/node
	ln -s "$runtime" /run/node/runtime
	cat >/run/node/crun <<-'END'
		#!/bin/sh
		LD_LIBRARY_PATH=$(echo /run/node/runtime/usr/lib/*-linux-gnu) exec /run/node/runtime/usr/bin/crun --cgroup-manager=disabled "$@"
	END
	chmod +x /run/node/crun
	openssl genrsa -out accounts.key 2048
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >tokens.csv
	cat >kubeconfig <<-END
		apiVersion: v1
		kind: Config
		current-context: node
		clusters: [{name: node, cluster: {server: "https://$address", certificate-authority: certs/apiserver.crt}}]
		users: [{name: admin, user: {token: "$token"}}]
		contexts: [{name: node, context: {cluster: node, user: admin}}]
	END
}

start() {
	"$@" >"$1.log" 2>&1 &
	echo $! >"$1.pid"
}

await() {
	local deadline=$((SECONDS + 180))
	until "$@" >/dev/null 2>&1; do
		for file in *.pid; do kill -0 "$(<"$file")" || { echo "${file%.pid} has exited."; exit 1; }; done
		((SECONDS < deadline)) || { echo "\"$*\" kept failing."; exit 1; }
		sleep 1
	done
}

isolate
configure
start containerd --config "$config/containerd.toml"
start etcd --data-dir /run/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $address --secure-port 443 --cert-dir certs \
	--token-auth-file tokens.csv --authorization-mode RBAC --kubelet-preferred-address-types InternalIP \
	--service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
	--service-account-issuer https://localhost --service-cluster-ip-range $services.0/24
await kubectl get --raw /readyz
ctr --namespace k8s.io images import pause.tar
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --flex-volume-plugin-dir /run/node/volume-plugins \
	--root-ca-file certs/apiserver.crt --service-account-private-key-file accounts.key
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --config "$config/kubelet.yaml" --kubeconfig kubeconfig --node-ip $address
await kubectl wait --for=condition=Ready node/node1 --timeout=5s
await kubectl get serviceaccount default

# Tests compare this with their own, to be sure that a process ID means one of this node's processes.
readlink /proc/self/ns/pid >pid-namespace
touch ready
while [[ -e $dir/ready ]]; do sleep 2; done
