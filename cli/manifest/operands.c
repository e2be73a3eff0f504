#include "cli/manifest/operands.h"

#include "base/error.h"
#include "cli/common/options.h"

#include <errno.h>
#include <string.h>

void reference_flags_clear(struct reference_flags *flags)
{
	g_free(flags->repository);
	g_free(flags->version);
}

int reference_flags_check(const struct reference_flags *flags,
			  char *const *operands)
{
	if (*operands || (!flags->repository && !flags->version))
		return 0;
	return usage_error("--%s needs a chart",
			   flags->repository ? "repo" : "version");
}

/* As in helm, a file of that name comes first. */
static bool is_reference(const char *operand)
{
	if (strchr("./", *operand) || !strchr(operand, '/'))
		return false;

	g_autofree char *real = worktree_realpath(operand);
	return !real && errno == ENOENT;
}

struct scan *operands_scan(struct engine *engine, char *const *operands,
			   const struct reference_flags *flags, GError **error)
{
	g_autoptr(GPtrArray) paths =
		g_ptr_array_new_null_terminated(1, NULL, true);
	g_autoptr(GPtrArray) references =
		g_ptr_array_new_null_terminated(1, NULL, true);

	for (; *operands; operands++)
		g_ptr_array_add(flags->repository || is_reference(*operands)
					? references
					: paths,
				*operands);
	if (flags->version && references->len == 0)
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"--version is for a chart such as REPOSITORY/NAME, and not for a path");

	g_autoptr(scan_t) scan =
		scan_new(engine, (char **)paths->pdata, SCAN_ALL, error);
	if (scan && references->len > 0 &&
	    !scan_add_references(scan, (char **)references->pdata,
				 flags->repository, flags->version, error))
		return NULL;
	return g_steal_pointer(&scan);
}
