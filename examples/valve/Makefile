# Builds valve.elf with the Microkit SDK alone. CROSS is the prefix of a GCC for BOARD.
CROSS ?= aarch64-linux-gnu-
BOARD ?= qemu_virt_$(firstword $(subst -, ,$(notdir $(CROSS))))
SDK := $(MICROKIT_SDK)/board/$(BOARD)/release

valve.elf: valve.c
	$(CROSS)gcc -O2 -g -ffreestanding -fno-pie -mstrict-align -Wall -Werror -I$(SDK)/include -c $< -o valve.o
	$(CROSS)ld -L$(SDK)/lib -Tmicrokit.ld -z noexecstack valve.o -lmicrokit -o $@

.PHONY: board
board:
	@echo $(BOARD)
