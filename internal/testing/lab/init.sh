#!/busybox sh
# The guest's first process. If it fails the kernel panics, which ends QEMU.
set -e
/busybox mkdir -p /bin /host
/busybox --install -s /bin
export PATH=/bin

for module in $(cat /load-order 2>/dev/null); do
	insmod "/$module"
done

share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$share,ro,cache=loose" host /host
cd /host
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t bpf bpf sys/fs/bpf
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
mkdir -m 1777 dev/shm run/tmp
mkdir run/bin run/lab
mount -t 9p -o "$share" lab run/lab
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
cp /busybox run/bin/

# Modules load on demand, as on a real host, but from the lab's cache.
cp run/lab/modprobe run/bin/
echo /run/bin/modprobe >proc/sys/kernel/modprobe
ip link set lo up

exec switch_root /host /run/bin/busybox sh -c '
	ulimit -l unlimited
	exec </dev/null >/dev/ttyS1 2>&1
	stty -F /dev/ttyS1 raw 115200
	/bin/sh /run/lab/job
	echo $? >/run/lab/status
	stty -F /dev/ttyS1 raw # waits until the output has drained
	poweroff -f'
