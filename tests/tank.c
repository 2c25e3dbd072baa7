/* A tank as a co-simulation FMU, for FMI 2 or 3. With ONCE, its state is a global variable. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VALVE, INFLOW, AREA, LEVEL, OUTFLOW, PUMPS, IS_SHUT, NAME_LENGTH, NAME, LEAKS, END = LEAKS + 2 };
typedef struct { double x[END]; char name[40]; void (*log)(); } Tank;

static Tank *make(const char *name, void (*log)()) {
#if ONCE
    static Tank only;
    static int made;
    Tank *tank = &only;
    if (made++) return NULL;
#else
    Tank *tank = calloc(1, sizeof(Tank));
#endif
    tank->x[INFLOW] = 1, tank->x[AREA] = 2, tank->x[LEVEL] = 5, tank->x[PUMPS] = 1;
    snprintf(tank->name, sizeof tank->name, "%s", name);
    tank->log = log;
    return tank;
}

static double *x(void *tank) { return ((Tank *)tank)->x; }

static double advance(double *x, double step) {
    x[OUTFLOW] = x[IS_SHUT] ? 0 : 4 * x[VALVE] * x[PUMPS] + x[LEAKS] + 10 * x[LEAKS + 1];
    return x[LEVEL] += step * (x[INFLOW] - x[OUTFLOW]) / x[AREA];
}

#if VERSION == 2
#include "fmi2Functions.h"
#define ACCESS(Type) \
    fmi2Status fmi2Get##Type(void *c, const unsigned r[], size_t n, fmi2##Type v[]) { \
        while (n--) v[n] = x(c)[r[n]]; \
        return fmi2OK; \
    } \
    fmi2Status fmi2Set##Type(void *c, const unsigned r[], size_t n, const fmi2##Type v[]) { \
        while (n--) x(c)[r[n]] = v[n]; \
        return fmi2OK; \
    }
ACCESS(Real) ACCESS(Integer) ACCESS(Boolean)

void *fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                      const fmi2CallbackFunctions *callbacks, int visible, int logging) {
    return make(name, (void (*)())callbacks->logger);
}
void fmi2FreeInstance(void *c) { if (!ONCE) free(c); }
fmi2Status fmi2SetString(void *c, const unsigned r[], size_t n, const fmi2String v[]) {
    x(c)[NAME_LENGTH] = strlen(v[0]);
    return fmi2OK;
}
fmi2Status fmi2ExitInitializationMode(void *c) { return x(c)[AREA] ? fmi2OK : fmi2Error; }
fmi2Status fmi2GetBooleanStatus(void *c, const fmi2StatusKind kind, int *value) {
    *value = x(c)[LEVEL] > 20;
    return fmi2OK;
}
fmi2Status fmi2DoStep(void *c, double time, double step, int no_rollback) {
    Tank *tank = c;
    double level = advance(tank->x, step);
    if (level >= 0) return level > 20 ? fmi2Discard : fmi2OK;
    ((fmi2CallbackLogger)tank->log)(NULL, tank->name, fmi2Error, "", "the level is %g", level);
    return fmi2Error;
}
#else
#include "fmi3Functions.h"
#define ACCESS(Type) \
    fmi3Status fmi3Get##Type(void *c, const uint32_t r[], size_t _, fmi3##Type v[], size_t n) { \
        while (n--) v[n] = x(c)[r[0] + n]; \
        return fmi3OK; \
    } \
    fmi3Status fmi3Set##Type(void *c, const uint32_t r[], size_t _, const fmi3##Type v[], size_t n) { \
        while (n--) x(c)[r[0] + n] = v[n]; \
        return fmi3OK; \
    }
ACCESS(Float64) ACCESS(Int32) ACCESS(Boolean)

void *fmi3InstantiateCoSimulation(fmi3String name, fmi3String token, fmi3String resources, bool visible,
                                  bool logging, bool events, bool early, const uint32_t r[], size_t n, void *environment,
                                  fmi3LogMessageCallback log, fmi3IntermediateUpdateCallback update) {
    return make(name, (void (*)())log);
}
void fmi3FreeInstance(void *c) { if (!ONCE) free(c); }
fmi3Status fmi3SetString(void *c, const uint32_t r[], size_t _, const fmi3String v[], size_t n) {
    x(c)[NAME_LENGTH] = strlen(v[0]);
    return fmi3OK;
}
fmi3Status fmi3ExitInitializationMode(void *c) { return x(c)[AREA] ? fmi3OK : fmi3Error; }
fmi3Status fmi3DoStep(void *c, double time, double step, bool no_rollback, bool *event, bool *ends,
                      bool *early, double *reached) {
    char message[40];
    double level = advance(x(c), step);
    *ends = level > 20;
    if (level >= 0) return fmi3OK;
    snprintf(message, sizeof message, "the level is %g", level);
    ((fmi3LogMessageCallback)((Tank *)c)->log)(NULL, fmi3Error, "", message);
    return fmi3Error;
}
#endif
