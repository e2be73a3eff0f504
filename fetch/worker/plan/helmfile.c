/* Plans the charts of the releases in helmfiles. */
#include "fetch/worker/plan/planner.h"

#include "base/config.h"
#include "base/path.h"
#include "base/url.h"
#include "base/version.h"
#include "fetch/worker/auth/credentials.h"
#include "fetch/worker/plan/helmfile_state.h"

#include <string.h>

/* The most templates that one release may inherit from, directly or not. */
#define MAX_TEMPLATES 32

struct planning {
	struct plan *plan;
	struct snapshot *snapshot;
	const struct job *job;
	const struct helmfile_state *state;
	const GPtrArray *locked; /* the lock file's dependencies, or NULL */
};

/* A release or one of its "dependencies". */
struct wanted_chart {
	struct field place;
	struct field chart;
	struct field version;
	bool devel;
	bool may_be_locked;
};

/* The maps that a release's fields come from. The first that has one wins. */
struct release {
	struct helmfile_item layers[MAX_TEMPLATES + 1];
	unsigned count;
	unsigned inherited; /* counts the templates, to end a cycle */
	struct field bad_template;
};

static bool is_false(struct field field)
{
	return field.text && !field.is_templated &&
	       value_scalar_type(field.value) == SCALAR_BOOL &&
	       !value_is_true(field.value);
}

static struct helmfile_item find_template(const struct helmfile_state *state,
					  const char *name)
{
	struct helmfile_item found = { 0 };

	for (unsigned i = state->roots->len; i-- > 0 && !found.value;) {
		found = helmfile_item_at(state->roots, i);
		found.value =
			value_get(value_get(found.value, "templates"), name);
	}
	return found;
}

static void add_layers(const struct helmfile_state *state,
		       struct release *release, struct helmfile_item item);

/* NOLINTBEGIN(misc-no-recursion): MAX_TEMPLATES bounds it */
static void inherit(const struct helmfile_state *state, struct release *release,
		    struct field name)
{
	struct helmfile_item template = find_template(state, name.text ?: "");

	if (template.value && release->inherited++ < MAX_TEMPLATES)
		add_layers(state, release, template);
	else if (field_is_set(name))
		release->bad_template = name;
}

/* helmfile lets a template's field win even over the release's own. */
static void add_layers(const struct helmfile_state *state,
		       struct release *release, struct helmfile_item item)
{
	const struct value *list = value_get(item.value, "inherit");
	bool is_list = list && list->kind == VALUE_LIST;

	for (unsigned i = 0; list && !release->bad_template.file &&
			     i < (is_list ? list->items->len : 1);
	     i++)
		inherit(state, release,
			document_field(item.document,
				       is_list ? list->items->pdata[i] : list,
				       "template"));
	release->layers[release->count++] = item;
}
/* NOLINTEND(misc-no-recursion) */

static void inherit_defaults(const struct helmfile_state *state,
			     struct release *release)
{
	struct field names = helmfile_setting(state, "defaultInherit");

	if (names.text)
		inherit(state, release, names);
	for (unsigned i = 0; names.value && names.value->kind == VALUE_LIST &&
			     i < names.value->items->len;
	     i++) {
		struct field name = names;

		name.text =
			((struct value *)names.value->items->pdata[i])->text;
		inherit(state, release, name);
	}
}

/* Sets *layer, unless that is NULL, to the map that has the field. */
static struct field release_field(const struct release *release,
				  const char *key, struct helmfile_item *layer)
{
	struct field found = { 0 };

	for (unsigned i = 0; i < release->count; i++) {
		struct field field = helmfile_field(release->layers[i], key);

		if (layer)
			*layer = release->layers[i];
		if (!value_is_empty(field.value))
			return field;
		if (!found.is_templated)
			found = field;
	}
	return found;
}

/* As in helmfile, the first entry of the name that fits the range counts. */
static const char *find_locked(const struct planning *planning,
			       const char *chart, const char *range)
{
	for (unsigned i = 0; planning->locked && i < planning->locked->len;
	     i++) {
		const struct value *entry = planning->locked->pdata[i];
		const char *name = value_get_text(entry, "name") ?: "";
		const char *version = value_get_text(entry, "version");

		if ((g_str_equal(name, chart) ||
		     g_str_equal(name, path_name(chart))) &&
		    version && version_satisfies(version, range ?: "*"))
			return version;
	}
	return NULL;
}

static struct chart_decl *add_request(const struct planning *planning,
				      const struct wanted_chart *wanted,
				      const char *url, const char *name)
{
	struct chart_decl *decl = plan_add_request(
		planning->plan, wanted->place.file, wanted->place.line, url,
		name, wanted->version.text);

	if (decl->request)
		decl->request->devel = wanted->devel && !decl->version;
	return decl;
}

/* A secret that a template or vals would supply is left to our own sources. */
static char *literal_secret(struct helmfile_item repository, const char *key)
{
	struct field field = helmfile_field(repository, key);

	return field.is_templated || g_str_has_prefix(field.text ?: "", "ref+")
		       ? NULL
		       : g_strdup(field.text);
}

static void set_login(struct login *login, struct helmfile_item repository)
{
	g_autofree char *username = literal_secret(repository, "username");
	g_autofree char *password = literal_secret(repository, "password");
	if (!username || !password)
		return;

	login->username = g_steal_pointer(&username);
	login->password = g_steal_pointer(&password);
	login->pass_credentials =
		value_is_true(value_get(repository.value, "passCredentials"));
}

static void add_from_repository(const struct planning *planning,
				const struct wanted_chart *wanted,
				struct helmfile_item repository,
				const char *name)
{
	struct plan *plan = planning->plan;
	struct field url = helmfile_field(repository, "url");
	struct field oci = helmfile_field(repository, "oci");
	if (declare_if_templated(plan, name, url) ||
	    (oci.value && declare_if_templated(plan, name, oci)))
		return;
	if (!url.text) {
		declare_skipped(plan, url.file, url.line, name,
				"the repository has no url");
		return;
	}

	bool needs_scheme =
		value_is_true(oci.value) && !strstr(url.text, "://");
	g_autofree char *whole =
		g_strconcat(needs_scheme ? "oci://" : "", url.text, NULL);
	struct chart_decl *decl = add_request(planning, wanted, whole, name);
	if (!decl->request)
		return;

	const char *locked =
		wanted->may_be_locked
			? find_locked(planning, name, wanted->version.text)
			: NULL;
	set_login(&decl->request->login, repository);
	if (locked) {
		g_free(decl->request->version);
		decl->request->version = g_strdup(locked);
		decl->request->devel = false;
		decl->locked = true;
	}
}

/*
 * Adds the chart from each URL that the name has: a template's branches may
 * give it several. Returns false if no repository has the name.
 */
static bool add_from_listed(const struct planning *planning,
			    const struct wanted_chart *wanted,
			    const char *alias, const char *name)
{
	const GArray *repositories =
		planning->state->lists[HELMFILE_REPOSITORIES];
	g_autoptr(GHashTable) urls = g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0;
	     i < repositories->len && g_hash_table_size(urls) < MAX_TEMPLATES;
	     i++) {
		struct helmfile_item repository =
			helmfile_item_at(repositories, i);

		if (g_strcmp0(value_get_text(repository.value, "name"),
			      alias) == 0 &&
		    g_hash_table_add(
			    urls,
			    (char *)(value_get_text(repository.value, "url")
					     ?: "")))
			add_from_repository(planning, wanted, repository, name);
	}
	return g_hash_table_size(urls) > 0;
}

/* helmfile leaves a repository that it does not list to helm's own list. */
static void add_named(const struct planning *planning,
		      const struct wanted_chart *wanted)
{
	const char *chart = wanted->chart.text;
	const char *slash = strchr(chart, '/');
	bool is_path = !slash || strchr("./", *chart);
	g_autofree char *alias =
		is_path ? NULL : g_strndup(chart, slash - chart);
	if (alias && add_from_listed(planning, wanted, alias, slash + 1))
		return;

	g_autofree char *url =
		alias ? credentials_repository_url(planning->job, alias) : NULL;
	if (url)
		add_request(planning, wanted, url, slash + 1);
	else
		declare_skipped(
			planning->plan, wanted->place.file, wanted->place.line,
			chart, "%s",
			alias ? "neither the helmfile nor helm has that repository, and there is no such directory"
			      : "the work tree has no such directory");
}

/* The version field wins over a tag in the URL. */
static void add_oci(const struct planning *planning,
		    const struct wanted_chart *wanted)
{
	g_autoptr(GString) url = g_string_new(wanted->chart.text);
	const char *tag = strpbrk(path_name(url->str), ":@");

	if (tag && *tag == ':' && wanted->version.text)
		g_string_erase(url, tag - url->str, (ssize_t)strcspn(tag, "@"));
	add_request(planning, wanted, url->str, NULL);
}

static void add_chart(const struct planning *planning,
		      const struct wanted_chart *wanted, const char *release)
{
	struct plan *plan = planning->plan;
	const char *chart = wanted->chart.text;
	if (declare_if_templated(plan, release, wanted->chart))
		return;
	if (!chart) {
		declare_skipped(plan, wanted->place.file, wanted->place.line,
				release, "the release has no chart");
		return;
	}

	bool is_url = strstr(chart, "://") || strstr(chart, "::");
	g_autofree char *path =
		is_url ? NULL
		       : snapshot_join(planning->snapshot,
				       planning->state->directory, chart);
	if (declare_local(plan, planning->snapshot, wanted->chart, path) ||
	    declare_if_templated(plan, chart, wanted->version))
		return;

	if (url_kind(chart) == URL_OCI)
		add_oci(planning, wanted);
	else if (is_url)
		declare_skipped(plan, wanted->place.file, wanted->place.line,
				chart,
				"a chart at a URL of its own is not cached");
	else
		add_named(planning, wanted);
}

static struct field place_of(struct helmfile_item item)
{
	return (struct field){ item.document->file, .line = item.value->line };
}

/* helmfile adds these to the chart as subcharts. */
static void add_dependencies(const struct planning *planning,
			     const struct release *release, const char *name)
{
	struct helmfile_item item;

	release_field(release, "dependencies", &item);

	const GPtrArray *dependencies =
		value_get_items(item.value, "dependencies");
	for (unsigned i = 0; i < dependencies->len; i++) {
		item.value = dependencies->pdata[i];

		const struct wanted_chart wanted = {
			.place = place_of(item),
			.chart = helmfile_field(item, "chart"),
			.version = helmfile_field(item, "version"),
		};
		add_chart(planning, &wanted, name);
	}
}

static void add_release(const struct planning *planning,
			struct helmfile_item item)
{
	struct plan *plan = planning->plan;
	struct release release = { 0 };
	struct field place = place_of(item);

	inherit_defaults(planning->state, &release);
	add_layers(planning->state, &release, item);

	const char *name = release_field(&release, "name", NULL).text;
	struct field devel = release_field(&release, "devel", NULL);
	if (!devel.value)
		devel = helmfile_setting(planning->state, "helmDefaults.devel");

	struct wanted_chart wanted = {
		.place = place,
		.chart = release_field(&release, "chart", NULL),
		.version = release_field(&release, "version", NULL),
		.devel = value_is_true(devel.value),
		.may_be_locked = true,
	};
	if (!field_is_set(wanted.chart))
		wanted.chart = release_field(&release, "directory", NULL);

	if (item.value->text && template_is_in(item.value->text)) {
		declare_skipped(plan, place.file, place.line, NULL,
				"the release is templated");
	} else if (release.bad_template.file) {
		declare_skipped(
			plan, place.file, place.line, name,
			"the template \"%.80s\" is not defined, or inherits itself",
			release.bad_template.text ?: "");
	} else if (is_false(release_field(&release, "installed", NULL))) {
		declare_skipped(plan, place.file, place.line, name,
				"it has installed: false");
	} else {
		add_chart(planning, &wanted, name);
		add_dependencies(planning, &release, name);
	}
}

/* helmfile adds every repository that is listed, even if no release uses it. */
static void add_indexes(const struct planning *planning, GHashTable *urls)
{
	const GArray *repositories =
		planning->state->lists[HELMFILE_REPOSITORIES];

	for (unsigned i = 0; i < repositories->len; i++) {
		struct helmfile_item item = helmfile_item_at(repositories, i);
		struct field url = helmfile_field(item, "url");
		if (!url.text || url.is_templated ||
		    url_kind(url.text) != URL_HELM ||
		    value_is_true(value_get(item.value, "oci")) ||
		    !plan_check_repository(url.text, NULL) ||
		    !g_hash_table_add(urls, (char *)url.text))
			continue;

		struct chart_decl *decl = plan_add_decl(
			planning->plan, url.file, item.value->line,
			value_get_text(item.value, "name") ?: "");
		decl->is_index = true;
		decl->repository = url_redact(url.text);
		decl->request = request_new(url.text, "", NULL, SELECT_PULL);
		set_login(&decl->request->login, item);
	}
}

/* "helmfile.yaml.gotmpl" has "helmfile.lock", unless it names another. */
static const GPtrArray *read_lock(struct helmfile_reader *reader,
				  const struct helmfile_state *state)
{
	struct field given = helmfile_setting(state, "lockFilePath");
	g_autoptr(GString) name = g_string_new(path_name(state->file));

	for (const char *const *suffix = WORDS(".gotmpl", ".yaml", ".yml");
	     *suffix; suffix++)
		if (g_str_has_suffix(name->str, *suffix))
			g_string_truncate(name, name->len - strlen(*suffix));
	g_string_append(name, ".lock");
	if (given.value && declare_if_templated(reader->plan, NULL, given))
		return NULL;

	g_autofree char *path = snapshot_join(
		reader->snapshot, state->directory, given.text ?: name->str);
	const GPtrArray *documents =
		path ? helmfile_reader_parse(reader, path) : NULL;
	const struct document *lock =
		documents && documents->len ? documents->pdata[0] : NULL;
	return lock ? value_get_items(lock->root, "dependencies") : NULL;
}

bool plan_helmfile(struct plan *plan, struct snapshot *snapshot,
		   const struct job *job, GError **error)
{
	g_autoptr(helmfile_reader_t) reader =
		helmfile_reader_new(plan, snapshot, &job->config->limits);
	g_autoptr(GHashTable) urls = g_hash_table_new(g_str_hash, g_str_equal);
	if (!helmfile_reader_run(reader, error))
		return false;

	for (unsigned i = 0; i < reader->states->len; i++) {
		const struct helmfile_state *state = reader->states->pdata[i];
		const GArray *releases = state->lists[HELMFILE_RELEASES];

		/* A base is incomplete, and counts as part of what names it. */
		if (g_hash_table_contains(reader->bases, state->file))
			continue;

		const struct planning planning = { plan, snapshot, job, state,
						   read_lock(reader, state) };
		for (unsigned k = 0; k < releases->len; k++)
			add_release(&planning, helmfile_item_at(releases, k));
		add_indexes(&planning, urls);
	}
	declare_sort(plan);
	return true;
}
