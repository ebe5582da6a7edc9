#!/usr/bin/env bash
# A one-node Kubernetes cluster with real pods. It needs Linux, root and apt-get, and no container engine.
#
#   node.sh up DIR               start a node, and keep it until "down" or until DIR is removed
#   node.sh run DIR COMMAND...   run a command inside the node that is up in DIR. If none is,
#                                start one for this command alone.
#   node.sh down DIR             end the node, with every process and mount that it made
#
# Inside, KUBECONFIG is the administrator's, and kubectl, helm and ctr are on PATH.
set -euo pipefail

fail() {
	echo "$*" >&2
	exit 1
}

case ${1-}:$# in
up:2 | down:2 | run:[3-9] | run:??*) ;;
*) fail "$(sed -n '2,9s/^# \{0,1\}//p' "$0")" ;;
esac
[[ $(uname) == Linux && $EUID == 0 ]] ||
	fail 'The private node needs root on Linux. To use a cluster instead: make test-pods KUBECONFIG=FILE PUSH=REGISTRY/courier'

verb=$1 dir=$(realpath -m "$2") root=$(realpath "$(dirname "$0")/..")
shift 2
runtime=${XDG_CACHE_HOME:-$HOME/.cache}/envshard/container-runtime
PATH=$PATH:/usr/sbin

# Debian's packages are unpacked, not installed: installing would start a service.
unpack_runtime() {
	[[ ! -d $runtime ]] || return 0
	command -v apt-get >/dev/null || fail "The private node takes containerd and crun from Debian's packages, and apt-get is not on PATH."
	echo "Unpacking containerd, crun and the CNI plugins into $runtime" >&2
	rm -rf "$runtime.part" && mkdir -p "$runtime.part"
	(
		cd "$runtime.part"
		apt-get -qq -o APT::Sandbox::User=root download containerd crun libyajl2 containernetworking-plugins ||
			fail 'Cannot download them. Run "apt-get update", and try again.'
		for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
	)
	mv "$runtime.part" "$runtime"
}

# Puts in DIR everything that the node cannot fetch once it is cut off.
prepare() {
	local program programs
	for program in ip openssl unshare nsenter setpriv pgrep; do
		command -v $program >/dev/null || fail "$program is not on PATH. Run: apt-get install iproute2 openssl util-linux procps"
	done
	unpack_runtime
	programs=$(go run -C "$root" ./internal/sandbox/tool/find etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl helm)
	mkdir "$dir/bin"
	while read -r program; do ln -s "$program" "$dir/bin"; done <<<"$programs"
	ln -s "$runtime"/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$dir/bin"
	make --silent -C "$root" bin/tools/image
	"$root/bin/tools/image" -C "$root/hack/image" -arch "$(go env GOHOSTARCH)" -name localhost/pause:1 -archive "$dir/pause.tar" ./pause >/dev/null
}

# Prints the ID of the node's first process, if the node is up. The kernel ends all the others with it.
# An ID may have gone to another process since it was recorded, hence the look at its arguments.
first_process() {
	local pid
	[[ -f $dir/pid ]] && pid=$(pgrep -P "$(<"$dir/pid")") &&
		grep -qz '/hack/node/init.sh$' "/proc/$pid/cmdline" && grep -qzxF "$dir" "/proc/$pid/cmdline" && echo "$pid"
} 2>/dev/null

# The arguments are a command that decides what the node outlives.
start() {
	[[ -e $dir/is-a-node || -z $(ls -A "$dir" 2>/dev/null) ]] || fail "$dir has other files in it. Name a new or empty folder."
	stop
	trap stop EXIT
	mkdir -p "$dir" && chmod 700 "$dir" && touch "$dir/is-a-node"
	prepare
	"$@" unshare --mount --net --pid --uts --ipc --fork --kill-child --mount-proc \
		"$root/hack/node/init.sh" "$dir" "$runtime" >"$dir/init.log" 2>&1 </dev/null &
	echo $! >"$dir/pid"
	until [[ -e $dir/ready ]]; do
		kill -0 $! 2>/dev/null || fail "$(tail -n 8 "$dir"/*.log)"$'\n\n'"The node did not start: $(tail -n 1 "$dir/init.log")"
		sleep 0.2
	done
}

stop() {
	local pid
	if pid=$(first_process); then
		kill -KILL "$pid"
		while first_process >/dev/null; do sleep 0.1; done
	fi
	[[ ! -e $dir/is-a-node ]] || rm -rf "$dir"
}

case $verb in
up)
	if ! first_process >/dev/null; then
		start setsid
		trap - EXIT
	fi
	echo "The node is up. Try: $0 run $dir kubectl get nodes"
	;;
run)
	if ! first_process >/dev/null; then
		dir=$(realpath "$(mktemp -d -t envshard-node.XXXXXX)")
		# The kernel ends this node with this script, even after a SIGKILL, which no trap sees.
		start setpriv --pdeathsig KILL
	fi
	[[ -e $dir/ready ]] || fail "The node in $dir is still starting."
	KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/kubectl-cache PRIVATE_NODE=$dir PATH=$dir/bin:$PATH \
		nsenter --target "$(first_process)" --mount --net --pid --uts --ipc --wdns="$PWD" "$@"
	;;
down) stop ;;
esac
