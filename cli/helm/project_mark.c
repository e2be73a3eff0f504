#include "cli/helm/project_mark.h"

#include "base/argocd_env.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/common/options.h"
#include "cli/helm/project_mark_path.h"
#include "cli/helm/reference.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* A mark has one line for each of these. */
enum {
	MARK_PROJECT,
	MARK_REPOSITORY,
	MARK_NAME,
	MARK_VERSION,
	MARK_DIGEST,
	MARK_LINES,
};

bool project_mark_publish(const struct staging *staging,
			  const struct request *request,
			  const struct chart *chart, GError **error)
{
	const char *name = chart->root.name;
	g_autofree char *mark = g_strconcat(PROJECT_MARK_PREFIX, name, NULL);
	g_autofree char *repository = url_redact(request->repository);
	g_autofree char *text = g_strjoin(
		"\n", request->project, repository, request->name,
		chart->selected, digest_hex(&chart->digest).text, NULL);

	/* The lock keeps one project's mark from another project's chart. */
	autofd int lock = openat(staging->parent, ".", O_RDONLY | O_CLOEXEC);
	if (lock < 0 || flock(lock, LOCK_EX) < 0)
		return fail_errno(error, "cannot lock %s", staging->directory);
	if (faccessat(staging->parent, name, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
	    !staging_write(staging, mark, text, error))
		return false;
	return staging_publish(staging, name, error);
}

/* Whether this process's project is given the archive that the mark names. */
static bool can_fetch(const char *directory, char **mark, GError **error)
{
	g_auto(options_t) options = options_from_environment();
	g_autoptr(engine_t) engine = options_open_engine(
		&options, false, SLOW_TRANSFERS_DETACH, error);
	if (!engine)
		return false;

	g_autoptr(request_t) request =
		request_new(mark[MARK_REPOSITORY], mark[MARK_NAME],
			    mark[MARK_VERSION], SELECT_PULL);
	helm_set_requester(request, directory);
	helm_set_lock(request, directory);

	g_autoptr(chart_t) chart =
		engine_fetch_sync(engine, request, NULL, error);
	if (!chart)
		return false;
	return g_str_equal(digest_hex(&chart->digest).text,
			   mark[MARK_DIGEST]) ||
	       fail(error, CHARTFS_ERROR_DENIED,
		    "the origin gives this build another archive");
}

static bool check_directory(const char *argument, GError **error)
{
	g_autofree char *directory = g_canonicalize_filename(argument, NULL);
	g_autofree char *path = project_mark_path(directory);
	if (!g_file_test(path, G_FILE_TEST_EXISTS))
		return true;

	g_autofree char *text = text_read(path, error);
	if (!text)
		return false;

	g_auto(GStrv) mark = g_strsplit(text, "\n", -1);
	if (g_strv_length(mark) != MARK_LINES)
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "%s is damaged; delete it together with %s", path,
			    directory);
	if (g_strcmp0(mark[MARK_PROJECT], argocd_env_own_project()) == 0 ||
	    can_fetch(directory, mark, error))
		return true;
	g_prefix_error(error,
		       "%s was pulled with a credential of project %.80s: ",
		       directory, mark[MARK_PROJECT]);
	return false;
}

bool project_mark_check(char **argv, GError **error)
{
	if (g_strcmp0(argv[1], "template") != 0)
		return true;

	for (char **word = argv + 2; *word; word++)
		if (g_file_test(*word, G_FILE_TEST_IS_DIR) &&
		    !check_directory(*word, error))
			return false;
	return true;
}
