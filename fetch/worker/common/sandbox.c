#include "fetch/worker/common/sandbox.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "fetch/protocol/landlock_abi.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The running kernel may be newer than the headers. */
#ifndef LANDLOCK_ACCESS_FS_REFER
#define LANDLOCK_ACCESS_FS_REFER (1ULL << 13)
#endif
#ifndef LANDLOCK_ACCESS_FS_TRUNCATE
#define LANDLOCK_ACCESS_FS_TRUNCATE (1ULL << 14)
#endif
#ifndef LANDLOCK_SCOPE_SIGNAL
#define LANDLOCK_SCOPE_SIGNAL (1ULL << 1)
#endif

/* Older kernels accept the longer struct if what they don't know is zero. */
struct ruleset_attributes {
	uint64_t handled_access_fs;
	uint64_t handled_access_net;
	uint64_t scoped;
};

#define FILE_WRITES \
	(LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_TRUNCATE)
#define DIRECTORY_WRITES                                                  \
	(LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | \
	 LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |      \
	 LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER)
#define SPECIAL_WRITES                                                  \
	(LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK | \
	 LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO)

bool sandbox_drop_privileges(GError **error)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return fail_errno(error, "cannot set no_new_privs");

	/*
	 * This ends past the last capability, or at once without CAP_SETPCAP.
	 * Then no_new_privs alone keeps the bounding set out of reach.
	 */
	unsigned long capability = 0;
	while (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
		capability++;

	/* The ambient set empties along with the permitted one. */
	struct __user_cap_header_struct header = {
		.version = _LINUX_CAPABILITY_VERSION_3,
	};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	if (syscall(SYS_capset, &header, none) < 0)
		return fail_errno(error, "cannot drop capabilities");
	return true;
}

void sandbox_forbid_sockets(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { G_N_ELEMENTS(filter), filter };

	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0);
}

static bool allow(int ruleset, const char *path, uint64_t access)
{
	autofd int fd = open(path, O_PATH | O_CLOEXEC);
	struct landlock_path_beneath_attr rule = {
		.allowed_access = access,
		.parent_fd = fd,
	};

	return fd >= 0 && syscall(SYS_landlock_add_rule, ruleset,
				  LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

bool sandbox_confine(const char *directory, GError **error)
{
	long abi = syscall(SYS_landlock_create_ruleset, NULL, 0,
			   LANDLOCK_CREATE_RULESET_VERSION);
	if (abi < ABI_WITH_REFER) {
		log_debug("the worker runs without Landlock, which needs "
			  "Linux 5.19 and must be enabled");
		return true;
	}

	uint64_t known = FILE_WRITES | DIRECTORY_WRITES | SPECIAL_WRITES;
	if (abi < ABI_WITH_TRUNCATE)
		known &= ~LANDLOCK_ACCESS_FS_TRUNCATE;

	struct ruleset_attributes handled = {
		.handled_access_fs = known,
		.scoped = abi < ABI_WITH_SCOPES ? 0 : LANDLOCK_SCOPE_SIGNAL,
	};
	autofd int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled,
					  sizeof(handled), 0);
	if (ruleset < 0 ||
	    (directory &&
	     !allow(ruleset, directory, known & ~SPECIAL_WRITES)) ||
	    !allow(ruleset, "/dev/null", known & FILE_WRITES) ||
	    syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		return fail_errno(error, "cannot confine the worker to %s",
				  directory ?: "reading");
	return true;
}
