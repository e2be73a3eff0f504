#include "base/version.h"

#include "base/constraint.h"
#include "base/error.h"
#include "base/log.h"
#include "base/semver.h"

#include <inttypes.h>
#include <string.h>

bool version_is_valid(const char *text)
{
	struct semver version;

	return text && semver_parse(text, &version);
}

bool version_is_strict(const char *text)
{
	struct semver version;

	return text && semver_parse(text, &version) && version.numbers == 3 &&
	       !version.loose;
}

bool version_is_pinned(const char *constraint)
{
	struct semver version;

	return constraint && semver_parse(constraint, &version) &&
	       version.numbers == 3;
}

int version_compare(const char *a, const char *b)
{
	struct semver x, y;
	bool a_valid = semver_parse(a, &x);
	bool b_valid = semver_parse(b, &y);

	if (!a_valid || !b_valid)
		return a_valid - b_valid;
	return semver_compare(&x, &y);
}

char *version_canonical(const char *text)
{
	struct semver version;

	if (!semver_parse(text, &version))
		return NULL;
	return g_strdup_printf("%" PRIu64 ".%" PRIu64 ".%" PRIu64 "%s%.*s",
			       version.major, version.minor, version.patch,
			       version.prerelease.size ? "-" : "",
			       (int)version.prerelease.size,
			       version.prerelease.start);
}

bool version_satisfies(const char *version, const char *constraint)
{
	struct semver parsed;

	if (!version || !constraint || !semver_parse(version, &parsed))
		return false;

	g_autoptr(constraint_t) range = constraint_parse(constraint, NULL);
	return range && constraint_admits(range, &parsed);
}

bool version_check_constraint(const char *constraint, GError **error)
{
	g_autoptr(constraint_t) range = constraint_parse(constraint, error);

	return range != NULL;
}

/* A parsed version spec, which each candidate version is matched against. */
struct spec {
	const char *text;
	enum selection selection;
	const struct constraint *range;
	bool is_version; /* text is a single version, held in exact */
	struct semver exact;
};

static bool spec_admits(const struct spec *spec, const struct semver *version)
{
	/* A lock's "1.2" is the version 1.2.0, and no range. */
	if (spec->selection == SELECT_LOCKED && spec->is_version)
		return semver_compare(version, &spec->exact) == 0;
	return constraint_admits(spec->range, version);
}

/* Whether version is an exact match, which wins over any higher one. */
static bool spec_is_exact_match(const struct spec *spec, const char *text,
				const struct semver *version)
{
	if (spec->selection == SELECT_PULL)
		return strcmp(text, spec->text) == 0;

	/* Helm would take whichever build its unstable sort put first. */
	struct span build = spec->exact.build;
	return spec->is_version && build.size > 0 &&
	       build.size == version->build.size &&
	       memcmp(build.start, version->build.start, build.size) == 0 &&
	       spec->exact.numbers == 3 &&
	       semver_compare(version, &spec->exact) == 0;
}

static int spec_choose(const struct spec *spec, const char *const *versions,
		       size_t count)
{
	struct semver highest = { 0 };
	int chosen = -1;

	for (size_t i = 0; i < count && i < G_MAXINT; i++) {
		struct semver version;

		if (!versions[i] || !semver_parse(versions[i], &version))
			continue;
		if (spec_is_exact_match(spec, versions[i], &version))
			return (int)i;
		if (spec_admits(spec, &version) &&
		    (chosen < 0 || semver_compare(&version, &highest) > 0)) {
			highest = version;
			chosen = (int)i;
		}
	}
	return chosen;
}

int version_select(const struct request *request, const char *const *versions,
		   size_t count, GError **error)
{
	struct spec spec = { .text = request->version,
			     .selection = request->selection };
	g_autofree char *name =
		log_printable(request->name ? request->name : "");

	if (!spec.text || !*spec.text) {
		if (spec.selection != SELECT_PULL) {
			error_set(error, CHARTFS_ERROR_INVALID,
				  "the dependency \"%s\" has no version", name);
			return -1;
		}
		spec.text = request->devel ? ">0.0.0-0" : "*";
	}

	g_autoptr(constraint_t) range = constraint_parse(spec.text, error);
	if (!range)
		return -1;
	spec.range = range;
	spec.is_version = semver_parse(spec.text, &spec.exact);

	int chosen = spec_choose(&spec, versions, count);
	if (chosen < 0) {
		g_autofree char *shown = log_printable(spec.text);
		error_set(error, CHARTFS_ERROR_NOT_FOUND,
			  "no version of the chart \"%s\" matches \"%s\"", name,
			  shown);
	}
	return chosen;
}
