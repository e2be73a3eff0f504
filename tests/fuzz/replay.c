/* Stands in for libFuzzer: gives a target each file named, once. */
#include <glib.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);

int main(int argc, char **argv)
{
	if (LLVMFuzzerInitialize)
		LLVMFuzzerInitialize(&argc, &argv);

	for (int i = 1; i < argc; i++) {
		g_autoptr(GError) error = NULL;
		g_autofree char *text = NULL;
		size_t size = 0;

		g_file_get_contents(argv[i], &text, &size, &error);
		g_assert_no_error(error);

		/* Without the terminator, so that ASan sees an overrun. */
		g_autofree uint8_t *data = g_memdup2(text, MAX(size, 1));
		LLVMFuzzerTestOneInput(data, size);
	}
	return 0;
}
