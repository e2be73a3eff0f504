/*
 * The part of a plan that a slot needs to fetch its charts and to be told from
 * other slots, as it is saved in a record.
 */
#pragma once

#include "fetch/protocol/plan.h"
#include "fs/fuse/chart_variant.h"

/* The repository, name, version, selection, devel, remote and lock. */
#define SAVED_REQUEST_TYPE "(maymaymayubmaymaymayb)"

/* The file, line, name, refusal, stable_only, request and packaged chart. */
#define SAVED_DECL_TYPE "(ayuaymaybm" SAVED_REQUEST_TYPE "m" CHART_TYPE ")"

/* The kind, complete, declarations; each vendored file, digest and downloaded.
 */
#define SAVED_PLAN_TYPE "(uba" SAVED_DECL_TYPE "a(ayayb))"

/* Returns a floating value. Unless only is NULL, that is its one declaration.
 */
GVariant *saved_plan_new(const struct plan *plan,
			 const struct chart_decl *only);

struct plan *saved_plan_read(GVariant *saved);
