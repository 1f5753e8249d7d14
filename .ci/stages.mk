# The stages of .ci/run. Cargo compiles one thing at a time, so the builds form a chain, and the tests run beside it.
# MAIN is Debian's major, which has its extensions and gets the slow tests; the OTHERS come from conda-forge with pgvector.
OTHERS := $(filter-out $(MAIN),$(MAJORS))
SHELL := bash
# Release 0.1.0.
LAST_RELEASE := bd86be6
# The upgrade stage runs these, against that release.
WITHOUT_UPGRADE := --ignore-glob='*_upgrade.py'
SINK_TESTS := tests/interop/relay/sinks
# The relay's tests that every major gets. They need no broker.
RELAY_TESTS := $(addprefix tests/interop/relay/test_,faults.py continuity.py)
WITHOUT_BROKER := PYTEST_ARGS="-k 'pgoutput-file or failover or standby or rollback'"
# The chain has built these. Cargo would wait for the chain, and then compile for this major again.
BUILT := $(addprefix --assume-old=,build relay relay-unit unit)

# A fresh make, so that it inherits neither this one's flags nor its variables.
stage = @TIMEFORMAT="== $@ took %0R s, with %0U + %0S s of CPU"; time MAKEFLAGS= MAKELEVEL= $(1)

ci: test-$(MAIN) interop sinks $(foreach major,$(OTHERS),test-$(major) relay-on-$(major)) renames upgrade lint

download:
	$(call stage,pgrx-config/setup.sh interop)

build-%:
	$(call stage,make setup build PG=$*)

relay: build-$(MAIN)
	$(call stage,make relay-unit)

# In the chain, because it copies the compiled dependencies, which no build may be writing.
earlier: relay
	$(call stage,make earlier $(BUILT) FROM=$(LAST_RELEASE))

link = $(eval build-$(1): $(chain_end))$(eval chain_end := build-$(1))
chain_end := earlier
$(foreach major,$(OTHERS),$(call link,$(major)))

unit: $(chain_end)
	$(call stage,make unit)

lint: unit
	$(call stage,make lint)

test-$(MAIN): build-$(MAIN)
	$(call stage,REQUIRE_EXTENSIONS='postgis pg_repack pg_partman' make test $(BUILT))

test-%: build-%
	$(call stage,REQUIRE_EXTENSIONS=vector make test $(BUILT) PG=$* PYTEST_ARGS="-m 'not slow'")

relay-on-%: build-% download
	$(call stage,make check PG=$* TESTS='$(RELAY_TESTS)' $(WITHOUT_BROKER))

# pgoutput tells of more renames from PostgreSQL 16 on.
renames: build-$(lastword $(OTHERS)) download
	$(call stage,make check PG=$(lastword $(OTHERS)) TESTS=tests/interop/relay/test_pgoutput_renames.py)

upgrade: earlier
	$(call stage,make test-upgrade $(BUILT) FROM=$(LAST_RELEASE))

interop: download relay
	$(call stage,make interop $(BUILT) PYTEST_ARGS="$(WITHOUT_UPGRADE) --ignore=$(SINK_TESTS)")

sinks: download relay
	$(call stage,make check TESTS=$(SINK_TESTS))
