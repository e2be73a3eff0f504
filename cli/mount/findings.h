/* What `chartfs doctor` found, and how it is reported. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum severity {
	SEVERITY_OK,
	SEVERITY_WARNING, /* chartfs works, but less well than it could */
	SEVERITY_ERROR,
};

struct findings;

struct findings *findings_new(void);
void findings_free(struct findings *findings);

/* Names the check that later findings belong to. check is not copied. */
void findings_begin(struct findings *findings, const char *check);

/* fix is copied. Every finding has one, unless it is SEVERITY_OK. */
void findings_add(struct findings *findings, enum severity severity,
		  const char *fix, const char *format, ...) G_GNUC_PRINTF(4, 5);

#define found_ok(findings, ...) \
	findings_add(findings, SEVERITY_OK, NULL, __VA_ARGS__)
#define found_warning(findings, fix, ...) \
	findings_add(findings, SEVERITY_WARNING, fix, __VA_ARGS__)
#define found_error(findings, fix, ...) \
	findings_add(findings, SEVERITY_ERROR, fix, __VA_ARGS__)

bool findings_have_error(const struct findings *findings);

void findings_print(const struct findings *findings);
void findings_print_json(const struct findings *findings);

typedef struct findings findings_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(findings_t, findings_free)
