#include "fs/server/session.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/path.h"
#include "fs/fuse/journal.h"
#include "fs/mount/realpath.h"
#include "fs/mount/socketpair.h"
#include "fs/server/loop.h"
#include "fs/server/monitor.h"
#include "fs/server/signals.h"

#include <fuse_lowlevel.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Each part is NULL until it has started. */
struct session {
	const struct session_options *options;
	struct state *state;
	struct engine *engine;
	void *filesystem;
	struct fuse_session *fuse;
	struct monitor *monitor;
	struct loop *loop;
	bool has_started;
	bool has_successor;
};

bool session_check(const struct session_options *options, GError **error)
{
	const char *mount_path = options->filesystem.mount_path;
	const char *config = options->engine.config;
	const char *library = path_of_library();

	if (!options->visible)
		return true;
	if (!realpath_check_outside(mount_path, options->engine.cache,
				    "the cache", error))
		return false;
	if (library && !realpath_check_outside(mount_path, library,
					       "chartfs's library", error))
		return false;
	return !config || realpath_check_outside(mount_path, config,
						 "the config file", error);
}

G_GNUC_PRINTF(2, 0)
static void log_libfuse(enum fuse_log_level level, const char *format,
			va_list args)
{
	g_autofree char *message = g_strdup_vprintf(format, args);

	log_write(level <= FUSE_LOG_WARNING ? LOG_LEVEL_WARNING
					    : LOG_LEVEL_DEBUG,
		  "%s", g_strchomp(message));
}

static bool check_named_file(const char *key, const char *path,
			     const void *mount_path, GError **error)
{
	return realpath_check_outside(mount_path, path, key, error);
}

static void keep_config(const struct session *session)
{
	g_autoptr(config_t) config = engine_config(session->engine);

	state_keep_config(session->state, config->text);
}

static bool start_filesystem(struct session *session, GError **error)
{
	const struct session_options *options = session->options;
	struct engine_options engine = options->engine;
	g_autoptr(GBytes) config_in_force = state_take_config(session->state);

	engine.config_text = config_in_force;
	/* A Secret that is yet to be created must not keep a pod down. */
	engine.files.may_be_missing = true;
	if (options->visible) {
		engine.files.check = check_named_file;
		engine.files.data = options->filesystem.mount_path;
	}
	session->engine = engine_new(&engine, error);
	if (!session->engine)
		return false;
	keep_config(session);
	engine_take_fallback_log(session->engine, fallback_log_new());

	struct filesystem_options settings = options->filesystem;
	settings.engine = session->engine;
	session->filesystem = options->type->create(&settings, error);
	return session->filesystem != NULL;
}

/* Sets *connection to -1 once libfuse owns it. */
static bool start_fuse(struct session *session, int *connection, GError **error)
{
	const struct filesystem_type *type = session->options->type;
	char *words[] = { "chartfs", NULL };
	struct fuse_args args = FUSE_ARGS_INIT(1, words);

	fuse_set_log_func(log_libfuse);
	struct fuse_session *fuse = fuse_session_new(&args, type->operations,
						     sizeof(*type->operations),
						     session->filesystem);
	fuse_opt_free_args(&args);

	if (!fuse || !journal_open(fuse, *connection)) {
		g_clear_pointer(&fuse, fuse_session_destroy);
		return fail(error, CHARTFS_ERROR_IO, "cannot set up libfuse");
	}

	*connection = -1;
	session->fuse = fuse;
	return loop_handshake(fuse, error);
}

static bool start_serving(struct session *session, GError **error)
{
	session->monitor = monitor_start(session->options, session->engine,
					 session->filesystem, error);
	if (!session->monitor)
		return false;

	session->options->type->start(session->filesystem, session->fuse);
	session->has_started = true;
	journal_replay();
	state_end_restore(session->state);
	session->loop = loop_start(session->fuse, error);
	return session->loop != NULL;
}

static bool stop(struct session *session)
{
	const struct filesystem_type *type = session->options->type;
	g_autoptr(GError) error = NULL;

	g_clear_pointer(&session->monitor, monitor_stop);
	if (session->loop && !loop_stop(session->loop, &error))
		log_error("%s", error->message);

	/* The successor repeats what fails from here on, so nobody is told. */
	if (session->has_successor) {
		journal_withhold_answers();
		metrics_detach();
	}
	state_freeze();
	if (session->has_started) {
		/* Keeps libfuse from printing each answer that comes late. */
		fuse_session_exit(session->fuse);
		type->stop(session->filesystem);
	}
	g_clear_pointer(&session->engine, engine_free);
	g_clear_pointer(&session->fuse, fuse_session_destroy);
	if (session->filesystem)
		type->destroy(session->filesystem);
	journal_close();
	state_detach();
	return !error;
}

static void reload(struct session *session)
{
	g_autoptr(GError) error = NULL;

	if (session_check(session->options, &error) &&
	    engine_reload(session->engine, &error)) {
		keep_config(session);
		log_info("reloaded the configuration");
	} else {
		log_error("keeping the old configuration: %s", error->message);
	}
}

static void wait_for_end(struct session *session, int signals, int supervisor)
{
	struct pollfd wanted[] = {
		{ .fd = supervisor, .events = POLLIN },
		{ .fd = loop_ended_fd(session->loop), .events = POLLIN },
		{ .fd = signals, .events = POLLIN },
	};

	while (!wanted[0].revents && !wanted[1].revents) {
		poll(wanted, G_N_ELEMENTS(wanted), -1);

		/* Only the supervisor can unmount, and that must come first. */
		int number = signals_take(signals);
		if (number == SIGHUP)
			reload(session);
		else if (number == SIGTERM || number == SIGINT)
			kill(getppid(), number);
	}
	session->has_successor =
		wanted[0].revents && socketpair_await(supervisor, NULL);
}

int session_run(const struct session_options *options, int connection,
		struct state *state, int supervisor)
{
	struct session session = { .options = options, .state = state };
	g_autoptr(GError) error = NULL;

	/*
	 * What one thread frees, another must be able to use. With glibc's
	 * many arenas, each would grow in turn to hold the tables' entries.
	 */
	mallopt(M_ARENA_MAX, 1);
	/* Every file that any caller holds open is a descriptor of ours. */
	fd_raise_limit();
	autofd int signals = signals_open(&error);
	bool started = signals >= 0 && session_check(options, &error) &&
		       state_attach(state, &error) &&
		       start_filesystem(&session, &error) &&
		       start_fuse(&session, &connection, &error) &&
		       start_serving(&session, &error);

	/* If this one has failed, the next may succeed. */
	session.has_successor = !started;
	socketpair_report(supervisor, error);
	if (started)
		wait_for_end(&session, signals, supervisor);
	fd_close(&connection);
	return stop(&session) && started ? EXIT_SUCCESS : EXIT_FAILURE;
}
