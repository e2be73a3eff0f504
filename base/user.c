#include "base/user.h"

#include "base/error.h"

#include <grp.h>
#include <unistd.h>

bool user_become(uid_t uid, gid_t gid, GError **error)
{
	if (uid == 0 || geteuid() != 0)
		return true;
	return (setgroups(0, NULL) == 0 && setresgid(gid, gid, gid) == 0 &&
		setresuid(uid, uid, uid) == 0) ||
	       fail_errno(error, "cannot become user %u", uid);
}
