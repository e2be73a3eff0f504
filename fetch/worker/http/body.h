/*
 * Collects the body of a response. The bodies of a process share a budget of
 * memory; one that does not fit moves to a scratch file, and those share a
 * budget too. A body counts until its bytes are freed.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct body;
struct cache;

struct body *body_new(struct cache *cache);
void body_free(struct body *body);

/* Fails with CHARTFS_ERROR_IO if neither memory nor the disk has room. */
bool body_append(struct body *body, const void *bytes, size_t size,
		 GError **error);
size_t body_size(const struct body *body);

/* Takes body, even on failure. */
GBytes *body_free_to_bytes(struct body *body, GError **error);
