# Written by `pyxc bundle`. To cross-build, name the tools: make CC=aarch64-linux-gnu-gcc
CFLAGS ?= -O2
SYSTEM_LIBRARIES = -pthread -lm

.PHONY: all clean
all: libmodel.a libmodel.so run

model.o: model.c model.h
	$(CC) -std=c99 -fPIC -pthread $(CPPFLAGS) $(CFLAGS) -c -o $@ model.c

libmodel.a: model.o model_kernels.o
	$(RM) $@
	$(AR) rcs $@ $^

libmodel.so: model.o model_kernels.o
	$(CC) -shared -Wl,-soname,$@ $(CFLAGS) $(LDFLAGS) -o $@ $^ $(SYSTEM_LIBRARIES)

run: run.c libmodel.a
	$(CC) -std=c99 $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(SYSTEM_LIBRARIES)

clean:
	$(RM) model.o libmodel.a libmodel.so run
