/*
 * Starts probes. A probe is a process that sends a skipped request, records how
 * that went, and exits. It is a process so that it can outlive a command. It
 * inherits the worker's sandbox, and its main function is in prober.c.
 */
#pragma once

#include "fetch/worker/http/curl.h"
#include "index/health_records.h"

/*
 * A probe's standard input, a sealed file in memory. The first part is the
 * cache, its salt, the deadline, origin-backoff and the scope of the record.
 * The second is the URL, the headers, the Authorization header, the scope of
 * the credential, the size limit and whether the request is optional. The third
 * is a struct tls_options. The proxy comes last.
 */
#define PROBE_TYPE "((ayayxxu)(ayaaymayaytb)(maybbmaymay)may)"
#define PROBE_FORMAT "((^ay^ayxxu)(^ay^aaym^ay^aytb)(m^aybbm^aym^ay)m^ay)"

/*
 * Whether a probe could load its libraries. Root's worker has no capabilities,
 * so it cannot if the tarball lies in another user's private directory.
 */
bool probe_can_start(void);

/* Does not wait for the probe. Only logs a failure. */
void probe_start(const struct job *job, const struct http_attempt *attempt,
		 enum health_scope scope);
