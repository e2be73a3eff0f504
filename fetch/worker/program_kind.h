/* Tells helm, Argo CD and programs that embed Helm by their Go modules. */
#pragma once

#include "fetch/protocol/inspect_call.h"
#include "fetch/worker/formats/go_buildinfo.h"

/* info is NULL for an executable that records no modules. */
enum program_kind program_kind_of(const struct go_buildinfo *info);
