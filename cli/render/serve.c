#include "cli/render/serve.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/timing.h"
#include "cli/render/background.h"
#include "fetch/client/inspect.h"
#include "index/render_records.h"
#include "index/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The right to run helm for one key. Its file goes with it. */
struct turn {
	char *path;
	int fd;
};

static void turn_end(struct turn *turn)
{
	if (turn->fd >= 0)
		unlink(turn->path);
	fd_close(&turn->fd);
	g_clear_pointer(&turn->path, g_free);
}

typedef struct turn turn_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(turn_t, turn_end)

static bool turn_begin(struct turn *turn, const struct render_job *job,
		       GError **error)
{
	const struct cache *cache = job->store->cache;
	struct digest name = sealed_name(cache, &job->secret);
	int64_t end = g_get_monotonic_time() + RENDER_WAIT;

	turn->path = cache_key_path(cache, AREA_LOCKS, &name);
	while (turn->fd < 0) {
		autofd int fd =
			open(turn->path,
			     O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
		struct stat status;

		if (fd < 0 ||
		    !fd_lock(fd, LOCK_EX, end - g_get_monotonic_time()) ||
		    fstat(fd, &status) != 0)
			return errno == EWOULDBLOCK
				       ? fail(error, CHARTFS_ERROR_TIMEOUT,
					      "the same render is taking too "
					      "long in another process")
				       : fail_errno(error, "cannot lock it");
		if (status.st_nlink > 0)
			turn->fd = g_steal_fd(&fd);
	}
	return true;
}

static void set_refused(struct render_entry *entry, const char *reason)
{
	entry->state = ENTRY_REFUSED;
	g_free(entry->reason);
	entry->reason = g_strdup(reason);
	render_output_clear(&entry->output);
}

/* A new entry, with the state that a successful render would earn. */
static struct render_entry *examine(const struct render_command *command,
				    GError **error)
{
	g_autoptr(render_entry_t) entry = g_new0(struct render_entry, 1);
	if (!command->chart) {
		entry->chart = g_strdup("");
		return g_steal_pointer(&entry);
	}

	g_autoptr(GVariant) inputs =
		g_variant_ref_sink(render_command_describe(command));
	g_autoptr(GVariant) answer = inspect_render(inputs);
	if (!answer)
		return fail_null(error, CHARTFS_ERROR_UNAVAILABLE,
				 "the chart could not be inspected");

	gboolean needs_trial;
	g_variant_get(answer, RENDER_ANSWER_TYPE, &entry->chart, &entry->reason,
		      &needs_trial);
	entry->state = *entry->reason ? ENTRY_REFUSED
		       : needs_trial  ? ENTRY_ON_TRIAL
				      : ENTRY_KEPT;
	return g_steal_pointer(&entry);
}

/*
 * Runs helm for a new entry, or again for one on trial, and stores what follows
 * from that. *output is whatever helm printed.
 */
static bool render(const struct render_job *job, struct render_entry *entry,
		   struct render_output *output, GError **error)
{
	if (entry->state != ENTRY_REFUSED) {
		if (!render_job_run(job, output, error))
			return false;

		if (!output->succeeded) {
			set_refused(entry, "helm failed");
		} else if (!entry->output.out) {
			entry->output.out = g_bytes_ref(output->out);
			entry->output.err = g_bytes_ref(output->err);
		} else if (g_bytes_equal(output->out, entry->output.out)) {
			entry->state = ENTRY_KEPT;
		} else {
			set_refused(entry,
				    "it uses tpl, and two renders of the "
				    "same inputs differed");
		}
	}

	g_autoptr(GError) unstored = NULL;
	if (!render_entry_write(job, entry, &unstored) &&
	    entry->state != ENTRY_REFUSED)
		set_refused(entry, unstored->message);
	return true;
}

static bool needs_helm(const struct render_entry *entry)
{
	return !entry || (entry->state == ENTRY_ON_TRIAL &&
			  !cache_is_fresh(entry->made, RENDER_TRIAL_GAP));
}

/* Returns the entry. *output stays empty unless this process has run helm. */
static struct render_entry *find_or_render(const struct render_job *job,
					   struct render_output *output,
					   bool *stored, GError **error)
{
	g_autoptr(render_entry_t) entry = render_entry_read(job);
	if (!needs_helm(entry))
		return g_steal_pointer(&entry);

	g_auto(turn_t) turn = { .fd = -1 };
	if (!turn_begin(&turn, job, error))
		return NULL;

	g_clear_pointer(&entry, render_entry_free);
	entry = render_entry_read(job);
	if (!needs_helm(entry))
		return g_steal_pointer(&entry);

	if (!entry)
		entry = examine(job->command, error);
	if (entry && entry->state != ENTRY_REFUSED && render_is_barred(job))
		set_refused(entry, BARRED_REASON);
	*stored = entry && render(job, entry, output, error);
	return *stored ? g_steal_pointer(&entry) : NULL;
}

/* "helm version" comes with each of kustomize's renders, and is not counted. */
static void count(const struct render_job *job, enum render_event event,
		  const char *chart, const char *reason)
{
	if (!job->command || job->command->chart)
		render_records_add(cache_path(job->store->cache), event, chart,
				   reason);
}

static void report_not_kept(const struct render_job *job, const char *chart,
			    const char *reason)
{
	log_info("this render is not kept: %s", reason);
	count(job, RENDER_NOT_KEPT, chart, reason);
}

static void report(const struct render_job *job,
		   const struct render_entry *entry, bool is_hit)
{
	if (entry->state == ENTRY_REFUSED) {
		report_not_kept(job, entry->chart, entry->reason);
		return;
	}
	if (entry->state == ENTRY_ON_TRIAL)
		log_info("this render is not kept yet: it uses tpl, so helm "
			 "must print the same again, a second or more later");
	else
		log_info("this render %s",
			 is_hit ? "comes from the cache" : "is now kept");
	count(job, is_hit ? RENDER_HIT : RENDER_MISS, "", NULL);
}

static int print(const struct render_output *output)
{
	fd_write_all(STDERR_FILENO, g_bytes_get_data(output->err, NULL),
		     g_bytes_get_size(output->err));
	if (fd_write_all(STDOUT_FILENO, g_bytes_get_data(output->out, NULL),
			 g_bytes_get_size(output->out)))
		return EXIT_SUCCESS;
	log_error("cannot write to standard output: %s", g_strerror(errno));
	return EXIT_FAILURE;
}

static bool serve(struct render_job *job, int *status)
{
	g_auto(render_output_t) fresh = { 0 };
	g_autoptr(GError) error = NULL;
	bool stored = false;
	g_autoptr(render_entry_t) entry =
		render_job_identify(job, &error)
			? find_or_render(job, &fresh, &stored, &error)
			: NULL;
	if (!entry) {
		report_not_kept(job, "", error->message);
		return false;
	}

	if (entry->state != ENTRY_REFUSED && render_is_barred(job))
		set_refused(entry, BARRED_REASON);

	bool is_hit = !stored && entry->state == ENTRY_KEPT;
	report(job, entry, is_hit);

	/* After a failure helm runs again, so that its error has real paths. */
	if (is_hit || fresh.succeeded)
		*status = print(is_hit ? &entry->output : &fresh);
	if (is_hit)
		render_background_check(job, entry);
	if (stored)
		render_background_trim(job->store);
	return is_hit || fresh.succeeded;
}

/* A file that is opened must not get the number of a closed stream. */
static bool has_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			return false;
	return true;
}

bool render_serve(char **argv, int *status)
{
	g_autoptr(render_store_t) store =
		render_command_is_likely(argv) && has_streams()
			? render_store_open()
			: NULL;
	if (!store)
		return false;

	g_autoptr(GError) error = NULL;
	g_autoptr(render_command_t) command = render_command_read(argv, &error);
	struct render_job job = { store, argv[0], .command = command };
	if (command)
		return serve(&job, status);
	if (!error_is(error, CHARTFS_ERROR_DENIED))
		report_not_kept(&job, "", error->message);
	return false;
}
