#include "cli/csi/directory.h"

#include "base/error.h"

#include <errno.h>
#include <sys/stat.h>

bool directory_make(const char *path, mode_t mode, GError **error)
{
	return ((mkdir(path, mode) == 0 || errno == EEXIST) &&
		chmod(path, mode) == 0) ||
	       fail_errno(error, "cannot create %s", path);
}
