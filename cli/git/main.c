/*
 * git-remote-chartfs: serves chartfs::URL to git from a git mirror.
 *
 * It speaks version 2 of git's protocol, in which each request stands alone. So
 * it can fetch what a request names before "git upload-pack" answers it, and
 * can switch to the origin at any point.
 */
#include "base/error.h"
#include "base/fd.h"
#include "base/git_ref.h"
#include "base/log.h"
#include "base/timing.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/git/direct.h"
#include "cli/git/pktline.h"
#include "cli/git/spawn.h"
#include "cli/git/user.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#define STATELESS_FETCH "stateless-connect git-upload-pack"
#define CONNECT "connect "

#define BARE_CALL(what) ((struct git_call){ .operation = (what) })

struct remote {
	const char *url;
	struct engine *engine; /* NULL if the cache cannot be opened */
	struct git_user *user;
	struct fallback_log *log;  /* may be NULL */
	struct git_direct *origin; /* from the start for HTTP; else on demand */
	char *mirror;		   /* the git mirror's path, once it is open */
	int lease;
	bool has_fallen_back;
	bool has_fetched; /* the git mirror was brought up to date */
};

static bool write_text(int fd, const char *text)
{
	return fd_write_all(fd, text, strlen(text));
}

static GVariant *call_worker(struct remote *self, struct git_call call,
			     const char *type, int *fd, GError **error)
{
	call.access = git_user_access(self->user);
	call.timeout = GIT_HELPER_TIMEOUT;
	return engine_ask(self->engine, CALL_GIT, git_call_to_variant(&call),
			  type, fd, error);
}

static void fall_back(struct remote *self, const GError *error)
{
	const struct request request = { .repository = (char *)self->url };

	fallback_log_failure(self->log, &request, error);
	self->has_fallen_back = true;
}

/* Only a whole fetch through the cache shows that the source works again. */
static void note_recovery(const struct remote *self)
{
	const struct request request = { .repository = (char *)self->url };

	if (self->has_fetched && !self->has_fallen_back)
		fallback_log_success(self->log, &request, true);
}

static bool open_mirror(struct remote *self, struct git_call call,
			GError **error)
{
	g_autoptr(GError) cause = NULL;
	autofd int lease = -1;
	g_autoptr(GVariant) reply =
		call_worker(self, call, GIT_OPEN_TYPE, &lease, &cause);

	if (error_is(cause, CHARTFS_ERROR_DENIED) &&
	    git_user_get_password(self->user)) {
		g_clear_error(&cause);
		reply = call_worker(self, call, GIT_OPEN_TYPE, &lease, &cause);
	}
	if (!reply) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return false;
	}

	git_user_approve(self->user);
	g_free(self->mirror);
	gboolean fetched;
	g_variant_get(reply, "(^aybb)", &self->mirror, NULL, &fetched);
	self->has_fetched |= fetched;
	fd_close(&self->lease);
	self->lease = g_steal_fd(&lease);
	return true;
}

/* A private git mirror needs the password even while the origin is down. */
static void get_password_if_private(struct remote *self)
{
	g_autoptr(GVariant) reply = call_worker(self, BARE_CALL(GIT_CALL_PROBE),
						GIT_PROBE_TYPE, NULL, NULL);
	gboolean own = false, any = false;

	if (reply)
		g_variant_get(reply, GIT_PROBE_TYPE, &own, &any);
	if (any && !own)
		git_user_get_password(self->user);
}

static bool can_serve(struct remote *self)
{
	g_autoptr(GError) error = NULL;

	if (!self->engine || self->user->needs_direct)
		return false;
	get_password_if_private(self);
	if (open_mirror(self, BARE_CALL(GIT_CALL_OPEN), &error))
		return true;
	fall_back(self, error);
	return false;
}

/* The commit that a line wants, or the one ref that it asks about; or NULL. */
static const char *revision_in(const char *line, const char *previous)
{
	if (g_str_has_prefix(line, "want "))
		return line + strlen("want ");
	if (!g_str_has_prefix(line, "ref-prefix "))
		return NULL;

	/* git sends a name as it was given, and then its longer spellings. */
	const char *name = line + strlen("ref-prefix ");
	bool is_spelling = previous && g_str_has_prefix(name, "refs/") &&
			   strstr(name, previous);
	return is_spelling || g_str_equal(name, "HEAD") ||
			       !git_ref_is_revision(name)
		       ? NULL
		       : name;
}

/* Makes the git mirror hold what request needs. Returns false if it cannot. */
static bool prepare(struct remote *self, const struct pktline_message *request)
{
	g_autoptr(GPtrArray) revisions = g_ptr_array_new();
	const char *previous = NULL;
	bool lists_refs = false;

	for (unsigned i = 0; i < request->lines->len; i++) {
		const char *line = request->lines->pdata[i];
		const char *revision = revision_in(line, previous);

		lists_refs |= g_str_equal(line, "command=ls-refs");
		if (revision)
			g_ptr_array_add(revisions, (char *)revision);
		previous = revision ?: previous;
	}
	g_ptr_array_add(revisions, NULL);

	const struct git_call call = { .operation = GIT_CALL_OPEN,
				       .revisions = (void *)revisions->pdata,
				       .current = lists_refs };
	g_autoptr(GError) error = NULL;
	if (open_mirror(self, call, &error) ||
	    (lists_refs && error_is(error, CHARTFS_ERROR_NOT_FOUND)))
		return true;

	/* git may be asking about a ref that it can do without. */
	if (lists_refs && !error_is(error, CHARTFS_ERROR_DENIED) &&
	    !error_is(error, CHARTFS_ERROR_TIMEOUT) && revisions->len > 1)
		return open_mirror(self, BARE_CALL(GIT_CALL_OPEN), NULL);
	fall_back(self, error);
	return false;
}

static bool connect_to_origin(struct remote *self, const char *service)
{
	g_autoptr(GError) error = NULL;

	self->origin = git_direct_connect(self->url, service, &error);
	if (!self->origin)
		log_error("%s", error->message);
	return self->origin != NULL;
}

/* git has had our advertisement, so the origin's is dropped. */
static bool forward_to_origin(struct remote *self,
			      const struct pktline_message *request)
{
	if (self->origin) {
		g_autofree char *answer =
			write_text(self->origin->to, STATELESS_FETCH "\n")
				? pktline_read_plain(self->origin->from)
				: NULL;
		if (!answer || *answer)
			return false;
	} else if (!connect_to_origin(self, "git-upload-pack")) {
		return false;
	}

	g_autoptr(pktline_t) advertisement = pktline_read(self->origin->from);
	return advertisement && advertisement->lines->len > 0 &&
	       g_str_equal(advertisement->lines->pdata[0], "version 2") &&
	       fd_write_all(self->origin->to, request->raw->str,
			    request->raw->len) &&
	       git_direct_relay(self->origin);
}

static bool serve(struct remote *self)
{
	if (!write_text(STDOUT_FILENO, "\n") ||
	    !git_spawn_upload_pack(self->mirror, NULL))
		return false;
	for (;;) {
		g_autoptr(pktline_t) request = pktline_read(STDIN_FILENO);

		if (!request || request->lines->len == 0)
			return true;
		if (!prepare(self, request))
			return forward_to_origin(self, request);
		if (!git_spawn_upload_pack(self->mirror, request->raw)) {
			open_mirror(self, BARE_CALL(GIT_CALL_REPAIR), NULL);
			return false;
		}
		if (self->user->is_http &&
		    !write_text(STDOUT_FILENO, PKTLINE_RESPONSE_END))
			return false;
	}
}

/* Relays to the origin. After a push, the cached refs are out of date. */
static bool relay(struct remote *self, bool may_push)
{
	bool success = git_direct_relay(self->origin);

	if (may_push && self->engine) {
		g_autoptr(GVariant) reply G_GNUC_UNUSED =
			call_worker(self, BARE_CALL(GIT_CALL_EXPIRE),
				    GIT_PROBE_TYPE, NULL, NULL);
	}
	return success;
}

/* Copies one line of a reply; or if whole, all lines up to an empty one. */
static bool pass_answer(const struct git_direct *origin, bool whole)
{
	for (;;) {
		g_autofree char *line = pktline_read_plain(origin->from);

		if (!line || !write_text(STDOUT_FILENO, line) ||
		    !write_text(STDOUT_FILENO, "\n"))
			return false;
		if (!whole || !*line)
			return true;
	}
}

/* git's own helper answers everything but the fetch. */
static bool speak_http(struct remote *self)
{
	for (;;) {
		g_autofree char *line = pktline_read_plain(STDIN_FILENO);
		if (!line || !*line)
			return true;
		if (g_str_equal(line, STATELESS_FETCH) && can_serve(self))
			return serve(self);
		if (!write_text(self->origin->to, line) ||
		    !write_text(self->origin->to, "\n"))
			return false;

		bool lists = g_str_equal(line, "capabilities");
		if (!lists && !g_str_has_prefix(line, "option "))
			return relay(self, g_str_equal(line, "list for-push"));
		if (!pass_answer(self->origin, lists))
			return false;
	}
}

static bool speak_connect(struct remote *self)
{
	g_autofree char *greeting = pktline_read_plain(STDIN_FILENO);
	g_autofree char *line =
		greeting && write_text(STDOUT_FILENO, "connect\n\n")
			? pktline_read_plain(STDIN_FILENO)
			: NULL;
	if (!line || !g_str_has_prefix(line, CONNECT))
		return !line || !*line;

	const char *service = line + strlen(CONNECT);
	if (g_str_equal(service, "git-upload-pack") && can_serve(self))
		return serve(self);
	return connect_to_origin(self, service) &&
	       write_text(STDOUT_FILENO, "\n") &&
	       relay(self, g_str_equal(service, "git-receive-pack"));
}

int command_git_remote(int argc, char **argv)
{
	if (argc != 3) {
		log_error("git runs this program, for a URL such as "
			  "chartfs::https://example.com/repo.git");
		return EXIT_USAGE;
	}
	signal(SIGPIPE, SIG_IGN);

	g_auto(options_t) options = options_from_environment();
	g_autoptr(GError) error = NULL;
	g_autoptr(engine_t) engine = options_open_engine(
		&options, false, SLOW_TRANSFERS_DETACH, &error);
	if (!engine)
		log_warning("%s; going on without the cache", error->message);
	g_clear_error(&error);

	g_autoptr(git_user_t) user = git_user_new(argv[2]);
	g_autoptr(fallback_log_t) log =
		fallback_log_new_shared(options.cache, "git-remote-chartfs", 1);
	struct remote self = { argv[2], engine, user, log, .lease = -1 };
	if (user->is_http &&
	    !(self.origin = git_direct_start_helper(argv[1], self.url, &error)))
		return command_failed(error);

	bool success = self.origin ? speak_http(&self) : speak_connect(&self);
	note_recovery(&self);
	g_clear_pointer(&self.origin, git_direct_free);
	g_free(self.mirror);
	fd_close(&self.lease);
	return success ? EXIT_SUCCESS : EXIT_FAILURE;
}
