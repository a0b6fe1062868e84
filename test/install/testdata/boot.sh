#!/bin/sh
# Usage: boot.sh SCRATCH SHARED CHECKOUT
# Runs in a guest of the lab, as process 1 of new namespaces on a stand-in host. It becomes systemd, on a copy
# of the files whose changes go to memory. The copy has SHARED at /mnt, and lacks CHECKOUT and Go.
set -eu
: "${ROCECAP_LAB_KERNEL:?this script starts systemd as root, so it runs only in a guest of the lab}"
scratch=$1 shared=$2 checkout=$3
root=$scratch/root

mount --make-rprivate /
mount -t tmpfs tmpfs "$scratch"
mkdir "$scratch/upper" "$scratch/work" "$root"
mount -t overlay -o "lowerdir=/,upperdir=$scratch/upper,workdir=$scratch/work" overlay "$root"
cd "$root"
[ ! -d ".$checkout" ] || mount -t tmpfs tmpfs ".$checkout"
for folder in run tmp var/tmp dev; do
	mount -t tmpfs -o mode=755 tmpfs $folder
done
chmod 1777 tmp var/tmp
mkdir run/standin dev/infiniband
mount --bind "$STANDIN_DIR" run/standin
mount --bind -o ro "$shared" mnt
[ ! -d /dev/infiniband ] || mount --rbind /dev/infiniband dev/infiniband
mknod -m 666 dev/null c 1 3
mknod -m 666 dev/zero c 1 5
mknod -m 666 dev/urandom c 1 9
mknod -m 666 dev/tty c 5 0
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

# The kernel's settings are shared with the guest's other tests, so systemd may only read them.
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount --rbind /sys sys
mount -o remount,bind,ro sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

mkdir -p .old
pivot_root . .old
cd /
umount --lazy /.old

# None of the machine's services, mounts, policies or own rocecap come along.
rm -rf /etc/systemd/system /etc/fstab /etc/rc?.d/* /lib/systemd/system/*.wants /lib/systemd/system-generators \
	/usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d /usr/bin/go /usr/local/bin/go
[ ! -e /var/lib/dpkg/info/rocecap.list ] || dpkg --purge rocecap 2>/dev/null
rm -rf /etc/rocecap /var/lib/rocecap /usr/local/bin/rocecap /usr/local/lib/systemd/system/rocecap.service

# Under emulation it is slow to read the file lists and documents of every package, so dpkg knows only of libc.
libc=$(sed -n '/^Package: libc6$/,/^$/p' /var/lib/dpkg/status)
mount -t tmpfs tmpfs /usr/share/doc
mount -t tmpfs tmpfs /var/lib/dpkg
mkdir /var/lib/dpkg/info /var/lib/dpkg/updates
echo "$libc" >/var/lib/dpkg/status

mkdir -p /etc/systemd/system
printf '[Unit]\nDescription=Nothing\n' >/etc/systemd/system/idle.target

exec env -i container=test setpriv --bounding-set -sys_module,-sys_time,-sys_boot /lib/systemd/systemd --unit=idle.target --log-target=null
