/* The chart of "helm template", "install", "upgrade" and "show". */
#include "cli/helm/subcommands.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "cli/helm/hard_refresh.h"
#include "cli/helm/real_helm.h"
#include "cli/helm/reference.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Helm trims the chart's name and version, which the stand-in does not. */
static bool is_padded(const char *text)
{
	if (!text || !*text)
		return false;
	return !g_ascii_isgraph(text[0]) ||
	       !g_ascii_isgraph(text[strlen(text) - 1]);
}

bool helm_chart_is_remote(const struct helm_args *args)
{
	const char *chart = helm_args_chart(args);

	if (strchr("./", *chart) || is_padded(chart) ||
	    is_padded(args->version) || (!args->repo && !strchr(chart, '/')))
		return false;

	/* A file of that name wins; from Helm 4 on, only without --repo. */
	return access(chart, F_OK) < 0 ||
	       (args->repo && !real_helm_predates("4.0.0"));
}

/*
 * Returns a path to the archive that lasts as long as this process, also once
 * that is helm. Nothing is left to delete, and no other build can replace it.
 */
static char *expose_archive(const struct chart *chart, GError **error)
{
	/* "self" would mislead the child of a wrapper that closes its files. */
	g_autofree char *process = g_file_read_link("/proc/self", NULL);
	autofd int fd = process ? memfd_create("chart", 0) : -1;

	if (fd < 0 || fchmod(fd, 0600) < 0 ||
	    !chart_copy(chart, &chart->archive, fd))
		return fail_errno_null(error, "cannot hand the chart to helm");
	return g_strdup_printf("/proc/%s/fd/%d", process, g_steal_fd(&fd));
}

/* Helm would make the name from the archive's path instead. */
static char *generate_name(const char *chart)
{
	const char *base = path_name(chart);

	return g_strdup_printf("%.*s-%" G_GINT64_FORMAT,
			       (int)strcspn(base, "."), base,
			       g_get_real_time() / G_USEC_PER_SEC);
}

static char **rewrite(const struct helm_args *args, char **argv,
		      const char *archive)
{
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	const char *chart = helm_args_chart(args);
	g_autofree char *name = args->command == HELM_INSTALL &&
						args->generate_name &&
						!args->name_template
					? generate_name(chart)
					: NULL;

	for (char **word = argv; *word; word++) {
		if (*word == chart && name)
			g_strv_builder_add(words, name);
		g_strv_builder_add(words, *word == chart ? archive : *word);
	}

	/* A flag's last value counts. Helm ignores --version for a file. */
	if (args->repo)
		g_strv_builder_add(words, "--repo=");
	if (name)
		g_strv_builder_add(words, "--generate-name=false");
	return g_strv_builder_end(words);
}

char **helm_chart_provide(struct engine *engine, const struct helm_args *args,
			  char **argv, GError **error)
{
	g_autoptr(reference_t) reference =
		reference_read(engine, args, helm_args_chart(args), ".", error);
	if (!reference)
		return NULL;

	reference->request->not_before =
		hard_refresh_note_command(engine, args);
	g_autofree char *archive =
		reference_fetch(reference, engine, args, error)
			? expose_archive(reference->chart, error)
			: NULL;
	if (!archive)
		return NULL;
	reference_announce(reference);
	return rewrite(args, argv, archive);
}
