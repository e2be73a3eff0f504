#include "fetch/worker/common/mirrors.h"

#include "base/config.h"
#include "base/url.h"
#include "fetch/protocol/advice.h"
#include "fetch/worker/common/reminder.h"

#include <string.h>

static void failed_mirror_free(void *data)
{
	struct failed_mirror *mirror = data;

	g_free(mirror->url);
	g_error_free(mirror->error);
	g_free(mirror);
}

GPtrArray *mirrors_list_new(void)
{
	return g_ptr_array_new_with_free_func(failed_mirror_free);
}

/* The longest configured mirror that url, which may be a chart's, lies in. */
static const char *find_mirror(const struct config *config, const char *url)
{
	const char *found = NULL;

	for (unsigned i = 0; i < config->sources->len; i++) {
		const struct source_config *source = config->sources->pdata[i];

		for (char **next = source->mirrors; next && *next; next++)
			if (url_has_prefix(url, *next) &&
			    (!found || strlen(*next) > strlen(found)))
				found = *next;
	}
	return found ?: url;
}

static void warn(const struct job *job, const char *url, const GError *error)
{
	const char *mirror = find_mirror(job->config, url);
	g_autofree char *name = advice_source(mirror);
	g_autofree char *problem =
		g_strconcat("passing over a mirror: ", error->message, NULL);

	/* For an origin's content, advice_fix() would suggest a mirror. */
	g_autofree char *fix =
		advice_blames_access(error)
			? advice_fix(mirror, error)
			: g_strdup_printf(
				  "have %s serve what its origin does, or "
				  "remove that mirror from the configuration",
				  name);
	reminder_log(job, name, problem, fix);
}

void mirrors_pass_over(const struct job *job, const char *url,
		       const GError *error)
{
	if (!job_is_diagnosis(job)) {
		warn(job, url, error);
		return;
	}

	struct failed_mirror *mirror = g_new(struct failed_mirror, 1);
	mirror->url = g_strdup(url);
	mirror->error = g_error_copy(error);
	g_ptr_array_add(job->failed_mirrors, mirror);
}
