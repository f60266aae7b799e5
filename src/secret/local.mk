noinst_LIBRARIES += libsecret.a
libsecret_a_SOURCES = \
	src/secret/binding.c src/secret/binding.h \
	src/secret/grant.c src/secret/grant.h \
	src/secret/seal.c src/secret/seal.h \
	src/secret/vault.c src/secret/vault.h

secret_libs = libsecret.a $(policy_libs) $(CRYPTO_LIBS)
