# The C tests. The Makefile includes this; tests/c/README.md says what each target does.

TEST_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/c/*.c))
CHECK := $(BUILD)/tests/c/check

$(CHECK): $(TEST_OBJECTS) $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

# The same objects as the library's, for an emulator that has no shared libraries.
$(CHECK)-static: $(TEST_OBJECTS) $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -static -o $@ $^ $(subst $(openmp),-lgomp,$(LIBRARIES))

-include $(TEST_OBJECTS:.o=.d)
