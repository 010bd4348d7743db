#!/busybox sh
# shellcheck shell=dash
# The guest's first process: assembles its root from directories of the host.
set -eu
trap 'echo "vmtest: mounting failed"; /busybox poweroff -f' EXIT

/busybox mkdir -p /proc /host /scratch /new
/busybox mount -t proc proc /proc
for module in /*.ko; do insmod "$module"; done

share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,cache=loose,msize=512000,$3" "$1" "$2"
}

# The overlay gives us mount points that the host lacks. Writes to it stay in the guest's memory.
share root /host ro
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /new

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs dev /new/dev
mkdir /new/dev/pts /new/dev/shm
mount -t devpts -o ptmxmode=0666 devpts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t tmpfs tmp /new/tmp
mount -t tmpfs -o mode=0755 run /new/run
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t tracefs tracefs /new/sys/kernel/tracing
mount -t bpf bpf /new/sys/fs/bpf
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
share modules "/new/lib/modules/$(uname -r)" ro

# These come last, since they may lie under /tmp.
index=0
while IFS= read -r path; do
    share "share$index" "/new$path" rw
    index=$((index + 1))
    # Tests run programs as nobody, who must be able to reach a checkout under /root.
    while path=${path%/*} && [ -n "$path" ]; do chmod a+x "/new$path"; done
done </shares

mkdir /new/run/vmtest
cp /busybox /run.sh /command.sh /new/run/vmtest
# The folder of modules is shared by checkouts whose test drivers differ, so modprobe is told where ours is.
if [ -f /test-driver ]; then
    cp /test-driver /new/run/vmtest/vsdev.ko
    mkdir /new/run/modprobe.d
    cat >/new/run/modprobe.d/vsdev.conf <<END
install vsdev [ -d /sys/module/vsdev ] || /sbin/insmod /run/vmtest/vsdev.ko
remove vsdev /sbin/rmmod vsdev
END
fi
exec switch_root /new /run/vmtest/busybox sh /run/vmtest/run.sh
