#include "base/request.h"

#include "base/config.h"

/* Byte strings, since nothing says that a path or a password is UTF-8. */
#define LOGIN_TYPE "(maymaymaymaymaybbb)"
#define LOCK_TYPE "(maymaybb)"
#define REQUEST_TYPE "(maymaymayubmaymay" LOGIN_TYPE "xb" LOCK_TYPE ")"
#define REQUEST_FORMAT \
	"(m^aym^aym^ayubm^aym^ay(m^aym^aym^aym^aym^aybbb)xb(m^aym^aybb))"

struct request *request_new(const char *repository, const char *name,
			    const char *version, enum selection selection)
{
	struct request *request = g_new0(struct request, 1);

	request->repository = g_strdup(repository);
	request->name = g_strdup(name);
	request->version = g_strdup(version);
	request->selection = selection;
	return request;
}

struct request *request_copy(const struct request *request)
{
	g_autoptr(GVariant) value =
		g_variant_ref_sink(request_to_variant(request));

	return request_from_variant(value);
}

void login_clear(struct login *login)
{
	g_free(login->username);
	g_free(login->password);
	g_free(login->cert_file);
	g_free(login->key_file);
	g_free(login->ca_file);
}

void request_lock_clear(struct request_lock *lock)
{
	g_free(lock->entry);
	g_free(lock->fault);
	*lock = (struct request_lock){ 0 };
}

void request_free(struct request *request)
{
	if (!request)
		return;
	g_free(request->repository);
	g_free(request->name);
	g_free(request->version);
	g_free(request->remote);
	g_free(request->project);
	login_clear(&request->login);
	request_lock_clear(&request->lock);
	g_free(request);
}

bool request_is_strict(const struct request *request,
		       const struct config *config)
{
	return request->lock.entry || request->lock.fault ||
	       config_is_strict(config, request->repository ?: "",
				request->name ?: "");
}

GVariant *request_to_variant(const struct request *request)
{
	const struct login *login = &request->login;
	const struct request_lock *lock = &request->lock;

	return g_variant_new(REQUEST_FORMAT, request->repository, request->name,
			     request->version, request->selection,
			     request->devel, request->remote, request->project,
			     login->username, login->password, login->cert_file,
			     login->key_file, login->ca_file, login->insecure,
			     login->plain_http, login->pass_credentials,
			     request->not_before, request->lists_tags,
			     lock->entry, lock->fault, lock->is_missing,
			     lock->wants_entry);
}

struct request *request_from_variant(GVariant *value)
{
	if (!g_variant_is_of_type(value, G_VARIANT_TYPE(REQUEST_TYPE)))
		return NULL;

	struct request *request = g_new0(struct request, 1);
	struct login *login = &request->login;
	struct request_lock *lock = &request->lock;
	unsigned selection;
	gboolean is_missing, wants_entry;
	gboolean devel, insecure, plain_http, pass_credentials, lists_tags;

	g_variant_get(value, REQUEST_FORMAT, &request->repository,
		      &request->name, &request->version, &selection, &devel,
		      &request->remote, &request->project, &login->username,
		      &login->password, &login->cert_file, &login->key_file,
		      &login->ca_file, &insecure, &plain_http,
		      &pass_credentials, &request->not_before, &lists_tags,
		      &lock->entry, &lock->fault, &is_missing, &wants_entry);
	lock->is_missing = is_missing;
	lock->wants_entry = wants_entry;
	request->lists_tags = lists_tags;
	request->selection = selection;
	request->devel = devel;
	login->insecure = insecure;
	login->plain_http = plain_http;
	login->pass_credentials = pass_credentials;
	return request;
}
