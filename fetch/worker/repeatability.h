/* Decides, without rendering, whether Helm renders some inputs the same way. */
#pragma once

#include <glib.h>

/* Takes a RENDER_INPUTS_TYPE, and returns a floating RENDER_ANSWER_TYPE. */
GVariant *repeatability_of(GVariant *inputs);
