/* How "chartfs status" and "chartfs doctor" describe a blind mount. */
#pragma once

#include "base/json.h"

/* What a mount cannot do for callers that it cannot identify; then NULL. */
extern const char *const blindness_costs[];

/* Says why the mount with this report is blind. NULL if it is not. */
char *blindness_describe(json_t *mount);
