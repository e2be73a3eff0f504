#include "cli/csi/driver.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/timing.h"
#include "cli/csi/election.h"
#include "cli/csi/endpoint.h"
#include "cli/csi/service.h"
#include "cli/csi/volume_metrics.h"
#include "fs/server/metrics_http.h"
#include "fs/server/signals.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

struct driver {
	const struct driver_settings *settings;
	char *csi_path;
	char *registration_path;
	struct service service;
	struct grpc_service grpc;
	int election;
	int signals;
	struct metrics_http *metrics;

	/* Both are NULL unless it is active. */
	struct endpoint *csi;
	struct endpoint *registration;

	_Atomic bool is_active;
	_Atomic bool has_served;
	bool has_failed;
	int64_t stop_time; /* by g_get_monotonic_time(); 0 until it is asked */
};

static void render_metrics(void *data, GString *out)
{
	const struct driver *driver = data;

	metrics_render_gauge(out, "csi_active",
			     "Whether this driver is the one that serves.",
			     driver->is_active);
	metrics_render_counter(out, "csi_calls", "Calls from kubelet.",
			       driver->service.calls);
	metrics_render_counter(
		out, "csi_failed_calls",
		"Calls from kubelet that were refused or failed.",
		driver->service.failed_calls);
	volume_metrics_render(driver->settings, driver->service.volumes, out);
}

/* Kubernetes would delete a standby that failed this, while it is needed. */
static bool check_health(void *data, GError **error)
{
	const struct driver *driver = data;

	return driver->has_served || fail(error, CHARTFS_ERROR_UNAVAILABLE,
					  "the driver is not serving yet");
}

static bool serve_metrics(struct driver *driver, const char *address,
			  GError **error)
{
	const struct metrics_http_pages pages = { render_metrics, check_health,
						  driver };

	driver->metrics = metrics_http_start(address, &pages, error);
	if (driver->metrics)
		log_info("metrics are at http://%s/metrics",
			 metrics_http_address(driver->metrics));
	return driver->metrics != NULL;
}

/* The mounts go on until then, unless another driver takes them. */
static void stop_after(struct driver *driver, int64_t delay)
{
	int64_t time = g_get_monotonic_time() + delay;

	driver->stop_time = MIN(driver->stop_time ?: time, time);
	election_leave(driver->election, ROLE_NEWCOMER);
	election_leave(driver->election, ROLE_STANDBY);
}

static bool start_serving(struct driver *driver, GError **error)
{
	/* kubelet's calls wait in this socket while the mounts come back. */
	driver->csi = endpoint_open(driver->csi_path, error);
	if (!driver->csi)
		return false;

	/* With no driver to fall back on, a few mounts are better than none. */
	if (!volume_table_resume(driver->service.volumes) &&
	    !driver->has_served &&
	    election_finds(driver->election, ROLE_STANDBY))
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "cannot take over every mount; the earlier driver "
			    "goes on");
	if (!endpoint_serve(driver->csi, &driver->grpc, error))
		return false;

	driver->registration = endpoint_open(driver->registration_path, error);
	return driver->registration &&
	       endpoint_serve(driver->registration, &driver->grpc, error);
}

static void stop_serving(struct driver *driver)
{
	g_clear_pointer(&driver->registration, endpoint_close);
	g_clear_pointer(&driver->csi, endpoint_close);
	volume_table_pause(driver->service.volumes);
	driver->is_active = false;
}

static void give_way(struct driver *driver)
{
	stop_serving(driver);
	if (!driver->stop_time)
		election_take(driver->election, ROLE_STANDBY);
	election_leave(driver->election, ROLE_ACTIVE);
}

static void become_active(struct driver *driver)
{
	g_autoptr(GError) error = NULL;

	election_leave(driver->election, ROLE_NEWCOMER);
	election_leave(driver->election, ROLE_STANDBY);
	if (start_serving(driver, &error)) {
		driver->is_active = true;
		driver->has_served = true;
		log_info("the driver is serving %s", driver->settings->node);
		return;
	}
	log_error("%s", error->message);
	driver->has_failed = true;
	stop_after(driver, SUCCESSOR_PATIENCE);
	give_way(driver);
}

static bool another_should_serve(const struct driver *driver)
{
	return (driver->has_served &&
		election_finds(driver->election, ROLE_NEWCOMER)) ||
	       (driver->stop_time &&
		election_finds(driver->election, ROLE_STANDBY));
}

static void play_role(struct driver *driver)
{
	bool should_wait = another_should_serve(driver);

	if (driver->is_active && should_wait) {
		log_info("giving way to another driver");
		give_way(driver);
	} else if (!driver->is_active && !should_wait && !driver->has_failed &&
		   election_take(driver->election, ROLE_ACTIVE)) {
		become_active(driver);
	}
}

static void await_signals(struct driver *driver)
{
	struct pollfd wanted = { .fd = driver->signals, .events = POLLIN };

	poll(&wanted, 1, DRIVER_TICK_MS);
	for (int number; (number = signals_take(driver->signals));) {
		if (number == SIGTERM)
			stop_after(driver, SUCCESSOR_PATIENCE);
		else if (number == SIGINT)
			stop_after(driver, 0);
	}
}

static bool is_done(const struct driver *driver)
{
	return driver->stop_time &&
	       (g_get_monotonic_time() >= driver->stop_time ||
		!volume_table_is_needed(driver->service.volumes));
}

static void serve(struct driver *driver)
{
	election_take(driver->election, ROLE_NEWCOMER);
	while (!is_done(driver)) {
		play_role(driver);
		await_signals(driver);
		volume_table_tend(driver->service.volumes);
	}

	/* Without its socket, kubelet forgets the driver. */
	if (driver->is_active) {
		unlink(driver->registration_path);
		unlink(driver->csi_path);
	}
	stop_serving(driver);
}

int driver_run(const struct driver_settings *settings,
	       const char *metrics_address)
{
	g_autofree char *csi_path =
		g_build_filename(settings->kubelet_dir, "plugins", DRIVER_NAME,
				 "csi.sock", NULL);
	g_autofree char *registration_path =
		g_build_filename(settings->kubelet_dir, "plugins_registry",
				 DRIVER_NAME "-reg.sock", NULL);
	g_autoptr(GError) error = NULL;
	autofd int signals = signals_open(&error);
	autofd int election =
		error ? -1 : election_open(settings->state_dir, &error);
	struct driver driver = {
		.settings = settings,
		.csi_path = csi_path,
		.registration_path = registration_path,
		.service = { .settings = settings,
			     .volumes =
				     error ? NULL
					   : volume_table_new(settings, &error),
			     .socket = csi_path },
		.election = election,
		.signals = signals,
	};

	driver.grpc = service_describe(&driver.service);
	if (!error && metrics_address)
		serve_metrics(&driver, metrics_address, &error);
	if (error)
		log_error("%s", error->message);
	else
		serve(&driver);

	g_clear_pointer(&driver.metrics, metrics_http_stop);
	g_clear_pointer(&driver.service.volumes, volume_table_free);
	return error || driver.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
