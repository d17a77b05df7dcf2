# Builds the three programs with the Microkit SDK. CROSS is the prefix of a GCC for BOARD.
CROSS ?= aarch64-linux-gnu-
BOARD ?= qemu_virt_$(firstword $(subst -, ,$(notdir $(CROSS))))
CONFIG ?= release
SDK := $(MICROKIT_SDK)/board/$(BOARD)/$(CONFIG)

all: inside.elf gateway.elf outside.elf

%.elf: %.c packet.h
	$(CROSS)gcc -O2 -ffreestanding -fno-pie -mstrict-align -Wall -Werror -I$(SDK)/include -c $< -o $*.o
	$(CROSS)ld -L$(SDK)/lib -Tmicrokit.ld -z noexecstack $(LDFLAGS) $*.o -lmicrokit -o $@
