from benchmarks.scalability import main

if __name__ == "__main__":
    main()
