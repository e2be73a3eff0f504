/* "helm repo add" and "helm repo update", from the cache. */
#include "cli/helm/subcommands.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/timing.h"
#include "base/url.h"
#include "cli/helm/hard_refresh.h"
#include "cli/helm/home.h"
#include "fetch/protocol/plan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* Helm refuses the repositories that once began with this. */
#define RETIRED_HOSTS "//kubernetes-charts"

/* Helm prints a name as Go quotes it, and a plugin may serve the URL. */
static bool check_entry(const struct helm_repository *entry, GError **error)
{
	for (const char *next = entry->name; *next; next++)
		if (!g_ascii_isprint(*next) || strchr("/\"\\", *next))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "a repository has an unusual name");
	return (url_kind(entry->url) == URL_HELM &&
		!strstr(entry->url, RETIRED_HOSTS)) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "the URL of %s is for helm to judge", entry->name);
}

static struct helm_repository *read_entry(const struct helm_args *args,
					  GError **error)
{
	struct login login = args->login;
	g_autofree char *typed = NULL;

	if (login.username && !login.password) {
		if (!args->password_stdin)
			return fail_null(error, CHARTFS_ERROR_INVALID,
					 "helm will ask for the password");
		login.password = typed = helm_args_read_password(error);
		if (!typed)
			return NULL;
	}
	return helm_repository_new(args->operands->pdata[0],
				   args->operands->pdata[1], &login);
}

static bool lacks_part_of(const struct login *login, const struct login *other)
{
	return (!login->password && other->password) ||
	       (!login->key_file && other->key_file) ||
	       (!login->ca_file && other->ca_file) ||
	       (!login->insecure && other->insecure);
}

/*
 * A request gets what its login lacks from another entry for its URL. Helm's
 * does not, so the new entry might be of no use to helm.
 */
static bool check_own_login(const GPtrArray *list,
			    const struct helm_repository *entry, GError **error)
{
	for (unsigned i = 0; i < list->len; i++) {
		const struct helm_repository *other = list->pdata[i];

		if (plan_same_repository(other->url, entry->url) &&
		    lacks_part_of(&entry->login, &other->login))
			return fail(error, CHARTFS_ERROR_DENIED,
				    "%s was added with a password or a TLS "
				    "flag that %s lacks",
				    other->name, entry->name);
	}
	return true;
}

/* Takes the lock that helm takes, on a file beside path. */
static int lock_file(const char *path, GError **error)
{
	const char *dot = strrchr(path_name(path), '.');
	g_autofree char *stem = dot && dot != path ? g_strndup(path, dot - path)
						   : g_strdup(path);
	g_autofree char *name = g_strconcat(stem, ".lock", NULL);
	g_autofree char *directory = g_path_get_dirname(path);
	int64_t deadline = g_get_monotonic_time() + HELM_LOCK_TIMEOUT;

	autofd int fd =
		g_mkdir_with_parents(directory, 0777) == 0
			? open(name, O_RDONLY | O_CREAT | O_CLOEXEC, 0600)
			: -1;
	while (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK || g_get_monotonic_time() > deadline)
			fd_close(&fd);
		else
			g_usleep(HELM_LOCK_INTERVAL);
	}
	if (fd < 0)
		error_set_errno(error, "cannot lock %s", name);
	return g_steal_fd(&fd);
}

/* In place, as helm does: the file may be a link, and keeps its mode. */
static bool write_file(const char *path, const char *text, GError **error)
{
	size_t size = strlen(text);
	autofd int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	/* Truncating first would show other processes an empty list. */
	return (fd >= 0 && fd_write_all(fd, text, size) &&
		ftruncate(fd, (off_t)size) == 0) ||
	       fail_errno(error, "cannot write %s", path);
}

static bool add_locked(struct engine *engine, const struct helm_args *args,
		       struct helm_repository *entry, const char *path,
		       GError **error)
{
	g_autoptr(GBytes) file = helm_home_read(args, error);
	g_autoptr(GPtrArray) list =
		file ? helm_call_read_entries(engine, file, error) : NULL;
	if (!list)
		return false;

	const struct helm_repository *namesake =
		helm_repository_find(list, entry->name);
	if (namesake && !args->force_update) {
		if (!helm_repository_equal(namesake, entry))
			return fail(error, CHARTFS_ERROR_INVALID,
				    "%s exists already", entry->name);
		printf("\"%s\" already exists with the same configuration, "
		       "skipping\n",
		       entry->name);
		return true;
	}

	g_autofree char *text = helm_call_add_entry(engine, file, entry, error);
	if (!text || !check_own_login(list, entry, error))
		return false;

	bool is_new =
		!namesake || !plan_same_repository(namesake->url, entry->url);
	g_autoptr(GPtrArray) added = g_ptr_array_new();
	g_ptr_array_add(added, entry);
	g_autoptr(GPtrArray) errors =
		helm_home_update(engine, args, added, is_new,
				 hard_refresh_note_command(engine, args));
	if (!helm_home_check_update(errors, error) ||
	    !write_file(path, text, error))
		return false;
	printf("\"%s\" has been added to your repositories\n", entry->name);
	return true;
}

bool helm_repo_add(struct engine *engine, const struct helm_args *args,
		   GError **error)
{
	g_autoptr(helm_repository_t) entry = read_entry(args, error);
	if (!entry || !check_entry(entry, error))
		return false;

	g_autofree char *path = helm_home_repositories_path(args);
	autofd int lock = lock_file(path, error);
	return lock >= 0 && add_locked(engine, args, entry, path, error);
}

/* Borrows the entries of list that the operands name, or else all of them. */
static GPtrArray *choose_entries(const struct helm_args *args,
				 const GPtrArray *list, GError **error)
{
	GPtrArray *names = args->operands;
	g_autoptr(GPtrArray) chosen = g_ptr_array_new();

	for (unsigned i = 0; i < names->len; i++)
		if (!helm_repository_find(list, names->pdata[i]))
			return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
					 "%.80s has not been added",
					 (char *)names->pdata[i]);
	for (unsigned i = 0; i < list->len; i++) {
		struct helm_repository *entry = list->pdata[i];

		if (names->len > 0 &&
		    !g_ptr_array_find_with_equal_func(names, entry->name,
						      g_str_equal, NULL))
			continue;
		if (!check_entry(entry, error))
			return NULL;
		g_ptr_array_add(chosen, entry);
	}
	if (chosen->len == 0)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "no repository has been added");
	return g_steal_pointer(&chosen);
}

bool helm_repo_update(struct engine *engine, const struct helm_args *args,
		      GError **error)
{
	g_autoptr(GPtrArray) list = helm_home_list(engine, args, error);
	g_autoptr(GPtrArray) chosen =
		list ? choose_entries(args, list, error) : NULL;
	if (!chosen)
		return false;

	g_autoptr(GPtrArray) errors =
		helm_home_update(engine, args, chosen, false,
				 hard_refresh_note_command(engine, args));
	if (!helm_home_check_update(errors, error))
		return false;

	fputs(HELM_UPDATE_BEGINS, stdout);
	for (unsigned i = 0; i < chosen->len; i++) {
		const struct helm_repository *entry = chosen->pdata[i];

		printf(HELM_UPDATED, entry->name);
	}
	fputs(HELM_UPDATE_ENDS, stdout);
	return true;
}
