// steered MILLIS sends datagrams to itself on CPU 0, in network and mount namespaces of its own in
// which CPU 1 receives them.
#define _GNU_SOURCE
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "spin.h"

static void need(int done, const char *what) {
	if (!done) {
		perror(what);
		exit(1);
	}
}

int main(int argc, char **argv) {
	need(unshare(CLONE_NEWNET | CLONE_NEWNS) == 0, "unshare");
	need(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0, "making the mounts private");
	need(mount("sysfs", "/sys", "sysfs", 0, NULL) == 0, "mounting sysfs");
	need(write(open("/sys/class/net/lo/queues/rx-0/rps_cpus", O_WRONLY), "2", 1) == 1, "steering packets to CPU 1");
	cpu_set_t first = {0};
	CPU_SET(0, &first);
	need(sched_setaffinity(0, sizeof first, &first) == 0, "moving to CPU 0");

	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	need(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == 0, "bringing lo up");
	struct sockaddr_in self = {.sin_family = AF_INET, .sin_port = htons(4000), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	need(bind(fd, (void *)&self, sizeof self) == 0 && connect(fd, (void *)&self, sizeof self) == 0, "binding");
	while (cpu_micros() < 1000 * atol(argv[1]))
		for (int i = 0; i < 500; i++)
			send(fd, "", 1, 0);
	return 0;
}
