/* Crashes when the test says so. As a parent it steps over each fault of its child, and answers it. */
#include <microkit.h>

enum { WAIT, WRITE, TRAP, CALL };

/* The description sets `polls` for a domain that watches `command`. The others only serve. */
unsigned long polls;
volatile unsigned long command, survived, faults;

__attribute__((noipa)) void write_nowhere(volatile int *nowhere)
{
    *nowhere = 1;
}

__attribute__((noipa)) void give_up(void)
{
    __builtin_trap();
}

void init(void)
{
    while (polls) {
        unsigned long wanted = command;
        if (wanted == WRITE) {
            write_nowhere((int *)0x40);
        } else if (wanted == TRAP) {
            give_up();
        } else if (wanted == CALL) {
            microkit_ppcall(0, microkit_msginfo_new(0, 0));
        }
        if (wanted != WAIT) {
            command = WAIT;
            survived++;
        }
        seL4_Yield();
    }
}

microkit_msginfo protected(microkit_channel channel, microkit_msginfo message)
{
    write_nowhere((int *)0x80);
    return message;
}

void notified(microkit_channel channel)
{
}

seL4_Bool fault(microkit_child child, microkit_msginfo message, microkit_msginfo *reply)
{
    faults += microkit_msginfo_get_label(message) == seL4_Fault_VMFault;
    seL4_UserContext registers;
    seL4_TCB_ReadRegisters(BASE_TCB_CAP + child, 0, 0, sizeof registers / sizeof(seL4_Word), &registers);
#ifdef __riscv
    registers.pc = registers.ra;
#else
    registers.pc = registers.x30;
#endif
    seL4_TCB_WriteRegisters(BASE_TCB_CAP + child, 0, 0, 1, &registers);
    *reply = microkit_msginfo_new(0, 0);
    return seL4_True;
}
