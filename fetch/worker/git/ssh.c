#include "fetch/worker/git/ssh.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/timing.h"

#include <libssh/libssh.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* The account of every git hosting service. */
#define DEFAULT_USER "git"

#define AGENT_LIST_KEYS "\0\0\0\1\13"
#define AGENT_MAX_REPLY (256 << 10)

struct connection {
	struct git_stream stream;
	ssh_session session;
	ssh_channel command;
	bool has_output; /* the command has written something */
};

typedef struct ssh_session_struct ssh_session_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ssh_session_t, ssh_free)
typedef struct ssh_key_struct ssh_key_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ssh_key_t, ssh_key_free)

static char *get_option(ssh_session session, enum ssh_options_e option)
{
	char *value = NULL;
	if (ssh_options_get(session, option, &value) != SSH_OK)
		return NULL;

	char *copy = g_strdup(value);
	ssh_string_free_char(value);
	return copy;
}

static char *own_file(const char *name)
{
	return g_build_filename(g_get_home_dir(), ".ssh", name, NULL);
}

/* As with ssh, the URL outranks ~/.ssh/config. */
static ssh_session session_new(const struct git_route *route)
{
	const struct url *url = route->url;
	const char *user =
		url->user ? url->user : route->credential->login.username;
	const char *known_hosts = route->credential->ssh_known_hosts;
	g_autofree char *host = g_strdelimit(g_strdup(url->host), "[]", ' ');
	g_autofree char *directory = own_file(NULL);
	g_autofree char *config = own_file("config");
	ssh_session session = ssh_new();

	ssh_options_set(session, SSH_OPTIONS_HOST, g_strstrip(host));
	ssh_options_set(session, SSH_OPTIONS_USER, DEFAULT_USER);
	ssh_options_set(session, SSH_OPTIONS_SSH_DIR, directory);
	ssh_options_set(session, SSH_OPTIONS_PROCESS_CONFIG, &(bool){ false });
	if (route->credential->ambient)
		ssh_options_parse_config(session, config);
	else
		ssh_options_set(session, SSH_OPTIONS_KNOWNHOSTS, "/dev/null");

	if (user)
		ssh_options_set(session, SSH_OPTIONS_USER, user);
	if (url->port)
		ssh_options_set(session, SSH_OPTIONS_PORT, &url->port);
	if (known_hosts)
		ssh_options_set(session, SSH_OPTIONS_KNOWNHOSTS, known_hosts);
	ssh_options_set(session, SSH_OPTIONS_STRICTHOSTKEYCHECK, &(int){ 1 });
	return session;
}

/* libssh talks to the agent only once it is connected to a server. */
static void append_agent_keys(GString *identity)
{
	const char *path = g_getenv("SSH_AUTH_SOCK");
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval timeout = { .tv_sec = SSH_AGENT_TIMEOUT_S };
	autofd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	uint32_t size = 0;

	g_strlcpy(address.sun_path, path ? path : "", sizeof(address.sun_path));
	if (!path || fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout,
		       sizeof(timeout)) != 0 ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	    send(fd, AGENT_LIST_KEYS, sizeof(AGENT_LIST_KEYS) - 1,
		 MSG_NOSIGNAL) < 0 ||
	    recv(fd, &size, sizeof(size), MSG_WAITALL) != sizeof(size))
		return;

	size = MIN(GUINT32_FROM_BE(size), AGENT_MAX_REPLY);
	g_autofree char *reply = g_malloc(size);
	if (recv(fd, reply, size, MSG_WAITALL) == (ssize_t)size) {
		struct digest keys = digest_of(reply, size);
		g_string_append(identity, digest_hex(&keys).text);
	}
}

static void append_own_keys(GString *identity, ssh_session session)
{
	static const char *const names[] = { "config", "id_ed25519", "id_ecdsa",
					     "id_rsa" };
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *chosen = get_option(session, SSH_OPTIONS_IDENTITY);

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		g_ptr_array_add(paths, own_file(names[i]));
	if (chosen)
		g_ptr_array_add(paths, g_str_has_prefix(chosen, "~/")
					       ? g_strconcat(g_get_home_dir(),
							     chosen + 1, NULL)
					       : g_strdup(chosen));

	for (unsigned i = 0; i < paths->len; i++) {
		g_autofree char *text = text_read(paths->pdata[i], NULL);
		g_string_append_printf(identity, "%s\n", text ? text : "");
	}
	append_agent_keys(identity);
}

char *git_ssh_identity(const struct git_route *route)
{
	g_autoptr(ssh_session_t) session = session_new(route);
	g_autofree char *user = get_option(session, SSH_OPTIONS_USER);
	GString *identity = g_string_new(user);

	g_string_append_c(identity, '\n');
	if (route->credential->ssh_key)
		g_string_append(identity, route->credential->ssh_key);
	else if (route->credential->ambient)
		append_own_keys(identity, session);
	return g_string_free(identity, false);
}

/* libssh's timeout starts again with each call. */
static bool set_timeout(const struct connection *connection, GError **error)
{
	long left = git_stream_milliseconds(connection->stream.deadline);

	ssh_options_set(connection->session, SSH_OPTIONS_TIMEOUT,
			&(long){ left / 1000 });
	ssh_options_set(connection->session, SSH_OPTIONS_TIMEOUT_USEC,
			&(long){ left % 1000 * 1000 });
	return left > 0 || git_stream_timeout(error);
}

static bool connection_failed(const struct connection *connection,
			      GError **error)
{
	return set_timeout(connection, error) &&
	       fail(error, CHARTFS_ERROR_UNAVAILABLE, "SSH failed: %.300s",
		    ssh_get_error(connection->session));
}

static char *server_fingerprint(ssh_session session)
{
	g_autoptr(ssh_key_t) key = NULL;
	unsigned char *hash = NULL;
	size_t size = 0;
	if (ssh_get_server_publickey(session, &key) != SSH_OK ||
	    ssh_get_publickey_hash(key, SSH_PUBLICKEY_HASH_SHA256, &hash,
				   &size) != 0)
		return g_strdup("unreadable");

	g_autofree char *text = g_base64_encode(hash, size);
	ssh_clean_pubkey_hash(&hash);
	return g_strdup_printf("SHA256:%.*s", (int)strcspn(text, "="), text);
}

/* libssh passes over known_hosts lines with a marker, revocations included. */
static bool is_revoked(ssh_session session, const char *path)
{
	g_autofree char *text = path ? text_read(path, NULL) : NULL;
	g_autoptr(ssh_key_t) key = NULL;
	char *encoded = NULL;
	if (!text || ssh_get_server_publickey(session, &key) != SSH_OK ||
	    ssh_pki_export_pubkey_base64(key, &encoded) != SSH_OK)
		return false;

	bool revoked = false;
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	for (char **line = lines; *line && !revoked; line++)
		revoked = g_str_has_prefix(g_strchug(*line), "@revoked") &&
			  strstr(*line, encoded);
	ssh_string_free_char(encoded);
	return revoked;
}

static bool check_host(ssh_session session, GError **error)
{
	g_autofree char *own = get_option(session, SSH_OPTIONS_KNOWNHOSTS);
	g_autofree char *system =
		get_option(session, SSH_OPTIONS_GLOBAL_KNOWNHOSTS);
	enum ssh_known_hosts_e state = ssh_session_is_known_server(session);
	const char *problem = "is unknown: add it to known_hosts";

	if (is_revoked(session, own) || is_revoked(session, system))
		problem = "is revoked in known_hosts";
	else if (state == SSH_KNOWN_HOSTS_OK)
		return true;
	else if (state == SSH_KNOWN_HOSTS_CHANGED ||
		 state == SSH_KNOWN_HOSTS_OTHER)
		problem = "differs from the one in known_hosts";

	g_autofree char *fingerprint = server_fingerprint(session);
	return fail(error, CHARTFS_ERROR_DENIED, "the SSH host key %s %s",
		    fingerprint, problem);
}

/* The empty passphrase keeps OpenSSL from asking at the terminal. */
static bool log_in(const struct connection *connection,
		   const struct git_route *route, GError **error)
{
	ssh_session session = connection->session;
	const char *secret = route->credential->ssh_key;
	g_autoptr(ssh_key_t) key = NULL;

	if (!secret && !route->credential->ambient)
		return fail(error, CHARTFS_ERROR_DENIED,
			    "no SSH key is configured for it");
	if (secret && ssh_pki_import_privkey_base64(secret, "", NULL, NULL,
						    &key) != SSH_OK)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the SSH key is not a private key, or needs a "
			    "passphrase; load such a key into an agent");

	int status = key ? ssh_userauth_publickey(session, NULL, key)
			 : ssh_userauth_publickey_auto(session, NULL, "");
	if (status == SSH_AUTH_SUCCESS)
		return true;
	if (status != SSH_AUTH_DENIED && status != SSH_AUTH_PARTIAL)
		return connection_failed(connection, error);

	g_autofree char *user = get_option(session, SSH_OPTIONS_USER);
	return fail(error, CHARTFS_ERROR_DENIED,
		    "the server rejected %s for the user \"%s\"",
		    key ? "the SSH key"
			: "every SSH key in the agent and ~/.ssh",
		    user);
}

static bool start_command(struct connection *connection, const char *path,
			  GError **error)
{
	g_autofree char *quoted = g_shell_quote(path);
	g_autofree char *command =
		g_strconcat("git-upload-pack ", quoted, NULL);

	connection->command = ssh_channel_new(connection->session);
	if (!connection->command ||
	    ssh_channel_open_session(connection->command) != SSH_OK ||
	    !set_timeout(connection, NULL) ||
	    ssh_channel_request_exec(connection->command, command) != SSH_OK)
		return connection_failed(connection, error);
	return true;
}

/* Servers do not tell a missing repository from a forbidden one. */
static void explain_no_output(struct connection *connection, GError **error)
{
	char said[300] = "";

	ssh_channel_read_timeout(
		connection->command, said, sizeof(said) - 1, true,
		git_stream_milliseconds(connection->stream.deadline));
	error_set(error, CHARTFS_ERROR_NOT_FOUND,
		  "the server has no such repository for this key: %s",
		  g_strstrip(g_strdelimit(said, "\r\n", ' ')));
}

static ssize_t connection_read(struct git_stream *stream, void *buffer,
			       size_t size, GError **error)
{
	struct connection *connection = (struct connection *)stream;

	while (set_timeout(connection, error)) {
		int count = ssh_channel_read_timeout(
			connection->command, buffer, MIN(size, G_MAXINT), false,
			git_stream_milliseconds(connection->stream.deadline));
		if (count > 0) {
			connection->has_output = true;
			return count;
		}

		bool ended = ssh_channel_is_eof(connection->command);
		if (ended && connection->has_output)
			return 0;
		if (ended) {
			explain_no_output(connection, error);
			break;
		}
		if (count == SSH_ERROR ||
		    ssh_channel_is_closed(connection->command)) {
			connection_failed(connection, error);
			break;
		}
	}
	return -1;
}

static bool connection_write(struct git_stream *stream, const void *data,
			     size_t size, GError **error)
{
	struct connection *connection = (struct connection *)stream;

	return set_timeout(connection, error) &&
	       (ssh_channel_write(connection->command, data, size) ==
			(ssize_t)size ||
		connection_failed(connection, error));
}

static void connection_close(struct git_stream *stream)
{
	struct connection *connection = (struct connection *)stream;

	ssh_set_blocking(connection->session, false);
	ssh_disconnect(connection->session);
	ssh_free(connection->session);
	g_free(connection);
}

struct git_stream *git_ssh_open(const struct git_route *route, int64_t deadline,
				GError **error)
{
	struct connection *connection = g_new(struct connection, 1);
	ssh_session session = session_new(route);

	*connection = (struct connection){
		.stream = { connection_read, connection_write, connection_close,
			    deadline },
		.session = session,
	};
	ssh_options_set(session, SSH_OPTIONS_NODELAY, &(int){ 1 });

	if (set_timeout(connection, error) &&
	    (ssh_connect(session) == SSH_OK ||
	     connection_failed(connection, error)) &&
	    check_host(session, error) && set_timeout(connection, error) &&
	    log_in(connection, route, error) &&
	    set_timeout(connection, error) &&
	    start_command(connection, route->path, error))
		return &connection->stream;

	connection_close(&connection->stream);
	return NULL;
}
