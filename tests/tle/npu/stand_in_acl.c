// Stands in for CANN's runtime library: it appends each call to the file that
// ACL_LOG names, and fails the call that ACL_FAIL names.
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Option {
  int kind;
  uint32_t value[4];
};

struct Options {
  struct Option *items;
  size_t count;
};

static int record(const char *name, const void *data, size_t size,
                  const char *format, ...) {
  FILE *log = fopen(getenv("ACL_LOG"), "a");
  va_list values;
  va_start(values, format);
  fprintf(log, "%s ", name);
  vfprintf(log, format, values);
  va_end(values);
  fputc(' ', log);
  for (size_t i = 0; i < size; ++i)
    fprintf(log, "%02x", ((const uint8_t *)data)[i]);
  fputc('\n', log);
  fclose(log);
  const char *failing = getenv("ACL_FAIL");
  return failing && !strcmp(failing, name) ? 507000 : 0;
}

const char *aclGetRecentErrMsg(void) { return "the stand-in was told to fail"; }

int aclrtBinaryLoadFromData(const void *data, size_t size,
                            const struct Options *options, void **binary) {
  const struct Option *items = options->items;
  *binary = (void *)0xb00000000;
  return record(__func__, data, size, "%zu %d=%x %d=%x", options->count,
                items[0].kind, items[0].value[0], items[1].kind,
                items[1].value[0]);
}

int aclrtBinaryGetFunction(void *binary, const char *name, void **function) {
  *function = (void *)0xf00000000;
  return record(__func__, NULL, 0, "%p %s", binary, name);
}

int aclrtGetHardwareSyncAddr(void **address) {
  *address = (void *)0xa00000000;
  return record(__func__, NULL, 0, "");
}

int aclrtLaunchKernelWithHostArgs(void *function, uint32_t blocks, void *stream,
                                  const struct Options *config, void *arguments,
                                  size_t size, void *placeholders,
                                  size_t count) {
  const struct Option *first = config ? config->items : &(struct Option){0};
  return record(__func__, arguments, size, "%p %u %p %d=%x %d", function,
                blocks, stream, first->kind, first->value[0],
                placeholders || count);
}
