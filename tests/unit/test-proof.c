/* The worker's sandbox keeps it from passing for a successor. */
#include "base/fd.h"
#include "fetch/protocol/landlock_abi.h"
#include "fetch/worker/common/sandbox.h"
#include "fs/handover/proof.h"

#include <linux/landlock.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static bool can_prove(void)
{
	autofd int proof = proof_open();

	return proof_is_valid(proof);
}

static void test_confined(void)
{
	g_assert_true(can_prove());
	if (syscall(SYS_landlock_create_ruleset, NULL, 0,
		    LANDLOCK_CREATE_RULESET_VERSION) < ABI_WITH_REFER) {
		g_test_skip("this kernel does not confine the worker");
		return;
	}

	pid_t child = fork();
	if (child == 0)
		_exit(!sandbox_drop_privileges(NULL) ||
		      !sandbox_confine(g_get_tmp_dir(), NULL) || can_prove());

	int status;
	g_assert_cmpint(waitpid(child, &status, 0), ==, child);
	g_assert_cmpint(status, ==, 0);
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/proof/confined", test_confined);
	return g_test_run();
}
