target_sources(test_blas PRIVATE ${PROJECT_SOURCE_DIR}/blas/blas.c ${PROJECT_SOURCE_DIR}/blas/product.c)
