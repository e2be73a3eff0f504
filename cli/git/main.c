/*
 * git-remote-chartfs: serves chartfs::URL to git from a git mirror.
 *
 * It speaks version 2 of git's protocol, in which each request stands alone. So
 * it can fetch what a request names before "git upload-pack" answers it, and
 * can switch to the origin at any point, if the origin speaks that version too.
 */
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timing.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/git/direct.h"
#include "cli/git/pktline.h"
#include "cli/git/spawn.h"
#include "cli/git/user.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define STATELESS_FETCH "stateless-connect git-upload-pack"
#define CONNECT "connect "
#define INFINITE_DEPTH 0x7fffffff

#define BARE_CALL(what) ((struct git_call){ .operation = (what) })

struct remote {
	const char *url;
	struct engine *engine; /* NULL if the cache cannot be opened */
	struct git_user *user;
	struct fallback_log *log;  /* may be NULL */
	struct git_direct *origin; /* from the start for HTTP; else on demand */
	char *mirror;		   /* the git mirror's path, once it is open */
	char **refs;		   /* the lines of the worker's last answer */
	int lease;
	bool has_fallen_back;
	bool has_fetched;	/* the git mirror was brought up to date */
	gboolean is_origin_old; /* it lacks version 2 of the protocol */
	bool is_shallow;	/* git has said that it will ask for a depth */
};

static bool write_line(int fd, const char *line)
{
	return dprintf(fd, "%s\n", line) > 0;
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
	g_strfreev(self->refs);
	gboolean fetched;
	g_variant_get(reply, "(^ay^aaybb)", &self->mirror, &self->refs,
		      &self->is_origin_old, &fetched);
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

/*
 * This asks a new origin before git has named a ref, at the cost of a
 * connection. Once git has our advertisement, it is too late to hand over an
 * origin that uses SHA-256 or lacks version 2.
 */
static bool can_serve(struct remote *self)
{
	/* An old origin cannot take over later, so mirror a clone now. */
	const struct git_call clone = {
		.operation = GIT_CALL_OPEN,
		.prefixes = WORDS("HEAD", "refs/heads/", "refs/tags/"),
		.listed_refs = true,
	};
	g_autoptr(GError) error = NULL;

	if (!self->engine || self->user->needs_direct)
		return false;
	get_password_if_private(self);
	if (open_mirror(self, BARE_CALL(GIT_CALL_OPEN), &error) &&
	    (!self->is_origin_old || self->is_shallow ||
	     open_mirror(self, clone, &error)))
		return true;
	fall_back(self, error);
	return false;
}

static void note_option(struct remote *self, const char *line)
{
	self->is_shallow |= g_str_has_prefix(line, "option depth ");
	/* The answers to these depend on the history of all the refs. */
	self->user->needs_direct |=
		g_str_has_prefix(line, "option deepen-not ") ||
		g_str_equal(line, "option deepen-relative true");
}

/* Adds the rest of each line of request that starts with key. */
static void collect(GPtrArray *values, const struct pktline_message *request,
		    const char *key)
{
	for (unsigned i = 0; i < request->lines->len; i++)
		if (g_str_has_prefix(request->lines->pdata[i], key))
			g_ptr_array_add(values,
					(char *)request->lines->pdata[i] +
						strlen(key));
}

static bool has_line(const struct pktline_message *request, const char *line)
{
	return g_ptr_array_find_with_equal_func(request->lines, line,
						g_str_equal, NULL);
}

/* Makes the git mirror hold what request needs. Returns false if it cannot. */
static bool prepare(struct remote *self, const struct pktline_message *request)
{
	g_autoptr(GPtrArray) revisions =
		g_ptr_array_new_null_terminated(1, NULL, true);
	g_autoptr(GPtrArray) prefixes =
		g_ptr_array_new_null_terminated(1, NULL, true);
	g_autoptr(GPtrArray) depths = g_ptr_array_new();
	g_autoptr(GPtrArray) server_options = g_ptr_array_new();

	/* Only the origin knows what these mean. */
	collect(server_options, request, "server-option=");
	if (server_options->len > 0)
		return false;

	collect(revisions, request, "want ");
	collect(prefixes, request, "ref-prefix ");
	collect(depths, request, "deepen ");
	if (has_line(request, "command=ls-refs") && prefixes->len == 0)
		g_ptr_array_add(prefixes, "");

	/* --unshallow also wants the history of git's shallow commits. */
	unsigned long depth =
		depths->len ? strtoul(depths->pdata[0], NULL, 10) : 0;
	if (depth >= INFINITE_DEPTH)
		collect(revisions, request, "shallow ");

	const struct git_call call = {
		.operation = GIT_CALL_OPEN,
		.revisions = (void *)revisions->pdata,
		.prefixes = (void *)prefixes->pdata,
		.depth = depth < INFINITE_DEPTH ? depth : 0,
		.tags = has_line(request, "include-tag"),
	};
	g_autoptr(GError) error = NULL;
	if (open_mirror(self, call, &error))
		return true;
	fall_back(self, error);
	return false;
}

static bool answer(struct remote *self, const struct pktline_message *request)
{
	const char *const *refs = (const char *const *)self->refs;

	if (has_line(request, "command=ls-refs")) {
		bool hides_head = *refs && g_str_has_prefix(*refs, "unborn ") &&
				  !has_line(request, "unborn");
		return pktline_write(STDOUT_FILENO, refs + hides_head);
	}
	if (git_spawn_upload_pack(self->mirror, self->refs, request->raw->str))
		return true;
	log_error("git upload-pack failed on %s", self->mirror);
	open_mirror(self, BARE_CALL(GIT_CALL_REPAIR), NULL);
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
		g_autofree char *reply =
			write_line(self->origin->to, STATELESS_FETCH)
				? pktline_read_plain(self->origin->from)
				: NULL;
		if (!reply || *reply)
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
	if (!write_line(STDOUT_FILENO, "") ||
	    !pktline_write(STDOUT_FILENO,
			   WORDS("version 2", "ls-refs=unborn",
				 "fetch=shallow filter", "server-option",
				 "object-format=sha1")))
		return false;
	for (;;) {
		g_autoptr(pktline_t) request = pktline_read(STDIN_FILENO);

		if (!request || request->lines->len == 0)
			return true;
		if (!prepare(self, request))
			return forward_to_origin(self, request);
		if (!answer(self, request))
			return false;
		if (self->user->is_http &&
		    dprintf(STDOUT_FILENO, PKTLINE_RESPONSE_END) < 0)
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

		if (!line || !write_line(STDOUT_FILENO, line))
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
		note_option(self, line);
		if (g_str_equal(line, STATELESS_FETCH) && can_serve(self))
			return serve(self);
		if (!write_line(self->origin->to, line))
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
	g_autofree char *line = pktline_read_plain(STDIN_FILENO);

	/* git itself applies the options, once it is connected. */
	while (line && (g_str_equal(line, "capabilities") ||
			g_str_has_prefix(line, "option "))) {
		note_option(self, line);
		write_line(STDOUT_FILENO,
			   *line == 'c' ? "connect\noption\n" : "unsupported");
		g_free(line);
		line = pktline_read_plain(STDIN_FILENO);
	}
	if (!line || !g_str_has_prefix(line, CONNECT))
		return !line || !*line;

	const char *service = line + strlen(CONNECT);
	if (g_str_equal(service, "git-upload-pack") && can_serve(self))
		return serve(self);
	return connect_to_origin(self, service) &&
	       write_line(STDOUT_FILENO, "") &&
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
		fallback_log_no_cache(error);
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
	g_strfreev(self.refs);
	fd_close(&self.lease);
	return success ? EXIT_SUCCESS : EXIT_FAILURE;
}
