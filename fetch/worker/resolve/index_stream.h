/*
 * Parsing an index while it downloads. The transfer pushes bytes and the
 * parser pulls them, so the parser gets a thread of its own.
 */
#pragma once

#include "fetch/worker/http/http.h"
#include "index/repo_index.h"

struct index_stream;

/*
 * Writes every chart to the cache, and keeps the offers of name in memory too,
 * which still serves if the cache cannot be written. With withhold set, URLs
 * that may hold a secret are not written. Borrows job and name.
 */
struct index_stream *index_stream_new(const struct job *job, const char *name,
				      bool withhold);
void index_stream_free(struct index_stream *stream);

struct http_sink index_stream_sink(struct index_stream *stream);

/*
 * Waits for the parser, after the last byte. Returns the offers of name, and
 * sets *writer, which the stream owns, for the caller to publish.
 */
struct index_entries *index_stream_finish(struct index_stream *stream,
					  struct repo_index_writer **writer,
					  GError **error);

typedef struct index_stream index_stream_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(index_stream_t, index_stream_free)
