// Uses the mock driver, and a mock compiler as each of two libraries would. Usage: mock_user LIBRARY...
#include <dlfcn.h>
#include <stdio.h>

#if defined COMPILER
int nvrtcCompileProgram(void *program, int count, const char **options) { return printf("%d options\n", count), 0; }
#elif defined LIBRARY
void compile(void) {
  int (*function)(void *, int, const char **) = dlsym(dlopen("./libnvrtc.so", RTLD_NOW), "nvrtcCompileProgram");
  function(NULL, 0, NULL);
}
#else
int cuModuleLoadData(), cuModuleGetFunction(), cuLaunchKernel();

static const char PTX[] = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry idle() {\n.loc 1 1 1\nret;\n}\n.file 1 \"idle.cu\"\n";

int main(int count, char **libraries) {
  void *module, *function;
  for (int i = 1; i < count; i++) ((void (*)(void))dlsym(dlopen(libraries[i], RTLD_NOW), "compile"))();
  cuModuleLoadData(&module, PTX), cuModuleGetFunction(&function, module, "idle");
  int (*future)(double, ...) = dlsym(RTLD_DEFAULT, "cuFutureWrite");
  future(1.5, 1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L);
  printf("has graphs: %d\n", dlsym(RTLD_DEFAULT, "cuGraphLaunch") != NULL);
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
}
#endif
