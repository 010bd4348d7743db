CFLAGS = -g -Wall -Wextra
LDLIBS = -libverbs

all: slow hang leak

%: %.c loopback.h
	$(CC) $(CFLAGS) -o $@ $< $(LDLIBS)
