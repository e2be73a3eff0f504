/* Helm's arguments, and the view that each kind of program gets. */
#include "fs/caller/helm_command.h"
#include "fs/fuse/view.h"

#include <sys/wait.h>
#include <unistd.h>

static char **split(const char *words)
{
	return g_strsplit(words, " ", -1);
}

static void test_downloads(void)
{
	static const struct {
		const char *command;
		bool downloads;
	} cases[] = {
		{ "", false },
		{ "helm", false },
		{ "helm template x .", false },
		{ "helm dependency build", true },
		{ "helm dep up chart", true },
		{ "helm dependencies update", true },
		{ "helm dependency", false },
		{ "helm dependency list build", false },
		{ "helm pull x", true },
		{ "helm fetch x", true },
		{ "helm template pull", false },
		{ "helm template dep build", false },
		{ "helm -n pull template .", false },
		{ "helm --namespace dep template build", false },
		{ "helm -n x --kubeconfig y dep --kube-context z build", true },
		{ "helm -nx --kubeconfig=y pull", true },
		{ "helm --debug dep --debug build", true },
		{ "helm --namespace", false },
		{ "helm -- pull", false },
		{ "helm template . --dependency-update", true },
		{ "helm install --wait --dependency-update=true x .", true },
		{ "helm upgrade --dependency-update=1 x .", true },
		{ "helm template --dependency-update=false .", false },
		{ "helm template --dependency-update --dependency-update=0",
		  false },
		{ "helm template --dependency-updates", false },
		{ "helm template -- --dependency-update", false },
		{ "helm template --description --dependency-update .", false },
		{ "helm package .", false },
		{ "helm package -u .", true },
		{ "helm package -ud out .", true },
		{ "helm package -udout .", true },
		{ "helm package -du .", false },
		{ "helm package -u=false .", false },
		{ "helm package . --dependency-update", true },
		{ "helm template -u .", false },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_auto(GStrv) argv = split(cases[i].command);
		if (helm_command_downloads(argv) != cases[i].downloads)
			g_test_fail_printf("%s", cases[i].command);
	}
}

static void test_repository_config(void)
{
	static const char *const cases[][3] = {
		{ "helm", "HOME=/h", "/h/.config/helm/repositories.yaml" },
		{ "helm", "", ".config/helm/repositories.yaml" },
		{ "helm", "HOME=/h XDG_CONFIG_HOME=/x/y/..",
		  "/x/helm/repositories.yaml" },
		{ "helm", "XDG_CONFIG_HOME=/x HELM_CONFIG_HOME=c",
		  "c/repositories.yaml" },
		{ "helm", "HOME=/h XDG_CONFIG_HOME= HELM_CONFIG_HOME=",
		  "/h/.config/helm/repositories.yaml" },
		{ "helm", "HELM_CONFIG_HOME=/c HELM_REPOSITORY_CONFIG=r", "r" },
		{ "helm", "HOME=/h HELM_REPOSITORY_CONFIG=", "" },
		{ "helm --repository-config a lint", "HELM_REPOSITORY_CONFIG=r",
		  "a" },
		{ "helm --repository-config a lint --repository-config=b", "",
		  "b" },
		{ "helm -- --repository-config=a", "HELM_REPOSITORY_CONFIG=r",
		  "r" },
		{ "helm --repository-config", "HELM_REPOSITORY_CONFIG=r", "r" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_auto(GStrv) argv = split(cases[i][0]);
		g_auto(GStrv) environment = split(cases[i][1]);
		g_autofree char *path =
			helm_command_repository_config(argv, environment);
		g_assert_cmpstr(path, ==, cases[i][2]);
	}
}

/* Stands for a program that view_choose() must not ask to have read. */
#define NOT_READ PROGRAM_KIND_COUNT

struct view_case {
	const char *path;
	const char *process_name;
	const char *command; /* NULL if it must not be asked for */
	enum program_kind program;
	enum view view;
};

static void check_view(const struct view_case *given, const char *config)
{
	g_auto(GStrv) named = split(config);
	g_auto(GStrv) argv = given->command ? split(given->command) : NULL;
	struct facts facts = { .path = given->path,
			       .process_name = given->process_name };
	enum view view;

	g_test_message("%s as %s", given->path, given->process_name);
	for (enum fact fact; (fact = view_choose(&facts, named, &view));) {
		if (fact == FACT_PROGRAM) {
			g_assert_false(facts.has_program);
			g_assert_cmpint(given->program, !=, NOT_READ);
			facts.has_program = true;
			facts.program = given->program;
		} else {
			g_assert_false(facts.has_arguments);
			g_assert_nonnull(argv);
			facts.has_arguments = true;
			facts.arguments = argv;
		}
	}
	g_assert_cmpint(view, ==, given->view);
}

static void test_views(void)
{
	static const struct view_case cases[] = {
		{ "/bin/git", "renamed", NULL, NOT_READ, VIEW_REAL },
		{ "/bin/git-lfs", "git-lfs", NULL, NOT_READ, VIEW_REAL },
		{ "/bin/bsdtar", "tar", NULL, NOT_READ, VIEW_REAL },
		{ "/lib/7za", "7za", NULL, NOT_READ, VIEW_REAL },
		{ "/old/chartfs", "helm", NULL, NOT_READ, VIEW_REAL },
		{ "/bin/gitleaks", "gitleaks", NULL, PROGRAM_OTHER,
		  VIEW_BY_PATH },
		{ "/git/sh", "git", NULL, PROGRAM_NO_MODULES, VIEW_BY_PATH },
		{ "/bin/busybox", "tar", "/bin/tar c .", NOT_READ, VIEW_REAL },
		{ "/bin/toybox", "toybox", "toybox cpio", NOT_READ, VIEW_REAL },
		{ "/bin/busybox", "ls", "ls tar", NOT_READ, VIEW_BY_PATH },
		{ "/bin/busybox", "busybox", "busybox", NOT_READ,
		  VIEW_BY_PATH },
		{ "/bin/h", "h", "h template .", PROGRAM_HELM, VIEW_HELM },
		{ "/bin/h", "h", "h dep build", PROGRAM_HELM, VIEW_REAL },
		{ "/bin/h", "h", "", PROGRAM_HELM, VIEW_BLIND },
		{ "/bin/helm3", "helm3", "helm3 lint", PROGRAM_NO_MODULES,
		  VIEW_HELM },
		{ "/bin/chartfs-helm", "helm", "helm template .",
		  PROGRAM_NO_MODULES, VIEW_HELM },
		{ "/bin/helm", "helm", NULL, PROGRAM_OTHER, VIEW_BY_PATH },
		{ "/bin/argocd", "argocd-repo-ser", NULL, PROGRAM_ARGOCD,
		  VIEW_REAL },
		{ "/bin/trivy", "trivy", NULL, PROGRAM_EMBEDS_HELM,
		  VIEW_LISTED },
		{ "/bin/helm", "helm", NULL, PROGRAM_UNREADABLE, VIEW_BLIND },
		{ "", "helm", NULL, NOT_READ, VIEW_BLIND },
		{ "", "git", NULL, NOT_READ, VIEW_REAL },
		{ "/bin/qemu-x86_64", "helm", NULL, NOT_READ, VIEW_BLIND },
		{ "/lib/ld-musl-x86_64.so.1", "ld-musl-x86_64.", NULL, NOT_READ,
		  VIEW_BLIND },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		check_view(&cases[i], "");
}

static void test_named_programs(void)
{
	static const struct view_case cases[] = {
		{ "/opt/scan", "x", NULL, PROGRAM_OTHER, VIEW_LISTED },
		{ "/opt/scan", "x", NULL, PROGRAM_UNREADABLE, VIEW_LISTED },
		{ "/bin/scan", "scan", NULL, PROGRAM_OTHER, VIEW_BY_PATH },
		{ "/bin/find", "x", NULL, PROGRAM_NO_MODULES, VIEW_LISTED },
		{ "/bin/sh", "check-all-chart", NULL, PROGRAM_NO_MODULES,
		  VIEW_LISTED },
		{ "/bin/sh", "check-all", NULL, PROGRAM_NO_MODULES,
		  VIEW_BY_PATH },
		{ "/bin/git", "git", NULL, NOT_READ, VIEW_REAL },
		{ "/bin/helm", "helm", "helm dep up", PROGRAM_HELM, VIEW_REAL },
		{ "/bin/helm", "helm", "helm lint", PROGRAM_HELM, VIEW_HELM },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		check_view(&cases[i],
			   "/opt/scan find check-all-charts.sh git helm");
}

static void test_a_zombie_has_ended(void)
{
	pid_t child = fork();
	if (child == 0)
		_exit(0);

	siginfo_t info;
	g_assert_cmpint(waitid(P_PID, child, &info, WEXITED | WNOWAIT), ==, 0);
	g_assert_false(process_may_be_running(child));
	g_assert_cmpint(waitpid(child, NULL, 0), ==, child);
	g_assert_false(process_may_be_running(child));
	g_assert_true(process_may_be_running(getpid()));
	g_assert_true(process_may_be_running(0));
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	g_test_add_func("/callers/downloads", test_downloads);
	g_test_add_func("/callers/repository-config", test_repository_config);
	g_test_add_func("/callers/views", test_views);
	g_test_add_func("/callers/named-programs", test_named_programs);
	g_test_add_func("/callers/zombie", test_a_zombie_has_ended);
	return g_test_run();
}
