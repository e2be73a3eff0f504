/*
 * What a mount shows in place of a chart that it refuses, so that the build
 * stops. A tool pulls only charts that are missing, and this one is there. Helm
 * cannot load it, because its version is the reason for the refusal, and says
 * so in an error that quotes the version.
 */
#pragma once

#include "fetch/protocol/chart.h"
#include "fetch/protocol/manifest_kind.h"

/* Never fails: without the means to give the reason, the chart is empty. */
struct chart *refusal_chart_new(enum chart_layout layout, const char *reason);
