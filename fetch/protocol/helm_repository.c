#include "fetch/protocol/helm_repository.h"

static char *copy_unless_empty(const char *text)
{
	return text && *text ? g_strdup(text) : NULL;
}

struct helm_repository *helm_repository_new(const char *name, const char *url,
					    const struct login *login)
{
	struct helm_repository *repository = g_new0(struct helm_repository, 1);

	repository->name = g_strdup(name);
	repository->url = g_strdup(url);
	repository->login = (struct login){
		.username = copy_unless_empty(login->username),
		.password = copy_unless_empty(login->password),
		.cert_file = copy_unless_empty(login->cert_file),
		.key_file = copy_unless_empty(login->key_file),
		.ca_file = copy_unless_empty(login->ca_file),
		.insecure = login->insecure,
		.pass_credentials = login->pass_credentials,
	};
	return repository;
}

void helm_repository_free(struct helm_repository *repository)
{
	if (!repository)
		return;
	g_free(repository->name);
	g_free(repository->url);
	login_clear(&repository->login);
	g_free(repository);
}

GPtrArray *helm_repository_list_new(void)
{
	return g_ptr_array_new_with_free_func(
		(GDestroyNotify)helm_repository_free);
}

struct helm_repository *helm_repository_find(const GPtrArray *list,
					     const char *name)
{
	for (unsigned i = 0; i < list->len; i++) {
		struct helm_repository *repository = list->pdata[i];

		if (g_str_equal(repository->name, name))
			return repository;
	}
	return NULL;
}

bool helm_repository_equal(const struct helm_repository *a,
			   const struct helm_repository *b)
{
	g_autoptr(GVariant) one =
		g_variant_ref_sink(helm_repository_to_variant(a));
	g_autoptr(GVariant) other =
		g_variant_ref_sink(helm_repository_to_variant(b));

	return g_variant_equal(one, other);
}

GVariant *helm_repository_to_variant(const struct helm_repository *repository)
{
	const struct login *login = &repository->login;

	return g_variant_new("(^ay^ay^ay^ay^ay^ay^aybb)", repository->name,
			     repository->url, login->username ?: "",
			     login->password ?: "", login->cert_file ?: "",
			     login->key_file ?: "", login->ca_file ?: "",
			     login->insecure, login->pass_credentials);
}

struct helm_repository *helm_repository_from_variant(GVariant *value)
{
	const char *name, *url;
	struct login login = { 0 };
	gboolean insecure, pass_credentials;

	g_variant_get(value, "(^&ay^&ay^&ay^&ay^&ay^&ay^&aybb)", &name, &url,
		      &login.username, &login.password, &login.cert_file,
		      &login.key_file, &login.ca_file, &insecure,
		      &pass_credentials);
	login.insecure = insecure;
	login.pass_credentials = pass_credentials;
	return helm_repository_new(name, url, &login);
}
